//! CPU and load figures from Linux's `/proc` and cgroup files. Paths are found once.

use std::path::{Path, PathBuf};

use super::machine::Ticks;
use super::small_files::{read_lines, read_start};

#[derive(Debug)]
pub(super) struct ProcReadings {
    pub(super) quota: Option<Quota>,
    stat: PathBuf,
    status: PathBuf,
    loadavg: PathBuf,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Cpus {
    pub(super) ticks: Ticks,
    pub(super) count: u64,
}

impl Cpus {
    /// Adds a line's user, nice, system, idle, I/O wait, two kinds of interrupt and stolen time.
    fn add(&mut self, columns: &str) {
        let sum = |positions: &[usize]| {
            positions.iter().filter_map(|at| number(columns, *at)).fold(0, u64::saturating_add)
        };
        let (busy, idle) = (sum(&[0, 1, 2, 5, 6, 7]), sum(&[3, 4]));
        self.ticks.busy = self.ticks.busy.saturating_add(busy);
        self.ticks.all = self.ticks.all.saturating_add(busy).saturating_add(idle);
        self.count += 1;
    }
}

/// Whether a list such as `0-3,8` has `cpu` in it.
fn is_listed(list: &str, cpu: u64) -> bool {
    list.trim().split(',').any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        number(first, 0)
            .zip(number(last, 0))
            .is_some_and(|(first, last)| (first..=last).contains(&cpu))
    })
}

#[derive(Debug)]
pub(super) enum Quota {
    V1 { quota: PathBuf, period: PathBuf, usage: PathBuf },
    V2 { max: PathBuf, stat: PathBuf },
}

fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    read_start(path, |bytes| parse(str::from_utf8(bytes).ok()?))
}

fn number(text: &str, position: usize) -> Option<u64> {
    text.split_whitespace().nth(position)?.parse().ok()
}

impl Quota {
    /// The CPUs allowed, in millionths. `None` if there is no limit.
    pub(super) fn micro_cpus(&self) -> Option<u64> {
        let (quota_us, period_us) = match self {
            Self::V1 { quota, period, .. } => {
                (read(quota, |text| number(text, 0))?, read(period, |text| number(text, 0))?)
            }
            Self::V2 { max, .. } => read(max, |text| number(text, 0).zip(number(text, 1)))?,
        };
        quota_us.checked_mul(1_000_000)?.checked_div(period_us)
    }

    pub(super) fn used_ns(&self) -> Option<u64> {
        match self {
            Self::V1 { usage, .. } => read(usage, |text| number(text, 0)),
            Self::V2 { stat, .. } => read(stat, |text| {
                number(text.lines().find(|line| line.starts_with("usage_usec "))?, 1)?
                    .checked_mul(1000)
            }),
        }
    }

    /// A container sees its own group as the root of the mount, whatever path `/proc` gives, and
    /// walking up to the root covers that case too.
    fn tightest(root: &Path) -> Option<Self> {
        let groups = std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
        let path_for = |controller: &str| {
            let mut entries =
                groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            let path = entries
                .find(|(controllers, _)| controllers.split(',').any(|name| name == controller));
            Path::new(path.map_or("", |(_, path)| path.trim_start_matches('/')))
        };
        let mount = root.join("sys/fs/cgroup");
        let v2 = path_for("")
            .ancestors()
            .map(|group| mount.join(group))
            .map(|folder| Self::V2 { max: folder.join("cpu.max"), stat: folder.join("cpu.stat") });
        let v1 = path_for("cpu").ancestors().map(|group| Self::V1 {
            quota: mount.join("cpu").join(group).join("cpu.cfs_quota_us"),
            period: mount.join("cpu").join(group).join("cpu.cfs_period_us"),
            usage: mount.join("cpuacct").join(group).join("cpuacct.usage"),
        });
        let limited = v2
            .chain(v1)
            .filter_map(|quota| Some((quota.micro_cpus()?, quota.used_ns().map(|_| quota)?)));
        limited.min_by_key(|(micro_cpus, _)| *micro_cpus).map(|(_, quota)| quota)
    }
}

impl ProcReadings {
    pub(super) fn under(root: &Path) -> Self {
        Self {
            quota: Quota::tightest(root),
            stat: root.join("proc/stat"),
            status: root.join("proc/self/status"),
            loadavg: root.join("proc/loadavg"),
        }
    }

    pub(super) fn load(&self) -> Option<f64> {
        read(&self.loadavg, |text| text.split_whitespace().next()?.parse().ok())
    }

    /// If the allowed CPUs are not known, or a container numbers them anew, it counts all of them.
    pub(super) fn allowed_cpus(&self) -> Option<Cpus> {
        let count = |allowed: &str| count_cpus(&self.stat, allowed);
        read_lines(&self.status, |line| line.strip_prefix("Cpus_allowed_list:").map(count))
            .unwrap_or_else(|| count(""))
    }
}

/// The `allowed` CPUs in a `stat` file, or all of them if it has none of those.
pub(super) fn count_cpus(stat: &Path, allowed: &str) -> Option<Cpus> {
    let (mut machine, mut listed, mut count) = (None, Cpus::default(), 0);
    read_lines(stat, |line| {
        let Some((cpu, columns)) = line.strip_prefix("cpu").and_then(|rest| rest.split_once(' '))
        else {
            return Some(());
        };
        match number(cpu, 0) {
            None => machine.insert(Cpus::default()).add(columns),
            Some(cpu) if is_listed(allowed, cpu) => listed.add(columns),
            Some(_) => count += 1,
        }
        None
    });
    if listed.count == 0 { machine.map(|cpus| Cpus { count, ..cpus }) } else { Some(listed) }
}
