//! CPU and load readings. Paths are found once; a reading then allocates nothing.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::Readings;
use resilience_core::limits::MILLISECOND_NS;

use super::system::{read_lines, read_start};

/// A shorter span would mostly measure the scheduler's ticks, so the last reading stands.
const SHORTEST_SPAN_NS: u64 = 200 * MILLISECOND_NS;
const UNKNOWN: u64 = u64::MAX;

/// Reads CPU use and the load average from `/proc` and the cgroup files.
///
/// CPU use is a share of what this process may use: the tightest cgroup quota (v1 or v2) over it,
/// or the CPUs that its cpuset and affinity allow, where the quota leaves room for all of those.
#[derive(Debug)]
pub struct Machine {
    quota: Option<Quota>,
    stat: PathBuf,
    status: PathBuf,
    loadavg: PathBuf,
    /// The last sample: its time, the quota's use, the CPUs' busy ticks and all their ticks; and its
    /// result. Relaxed: one caller at a time wins the time, and a mixed sample costs one wrong reading.
    last: [AtomicU64; 5],
}

/// What the CPUs that this process may run on have done since the machine started.
#[derive(Clone, Copy, Default)]
struct Ticks {
    busy: u64,
    all: u64,
    cpus: u64,
}

impl Ticks {
    /// Adds a line's user, nice, system, idle, I/O wait, two kinds of interrupt and stolen time.
    fn add(&mut self, columns: &str) {
        let sum = |positions: &[usize]| {
            positions.iter().filter_map(|at| number(columns, *at)).fold(0, u64::saturating_add)
        };
        let (busy, idle) = (sum(&[0, 1, 2, 5, 6, 7]), sum(&[3, 4]));
        self.busy = self.busy.saturating_add(busy);
        self.all = self.all.saturating_add(busy).saturating_add(idle);
        self.cpus += 1;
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
enum Quota {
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
    fn micro_cpus(&self) -> Option<u64> {
        let (quota_us, period_us) = match self {
            Self::V1 { quota, period, .. } => {
                (read(quota, |text| number(text, 0))?, read(period, |text| number(text, 0))?)
            }
            Self::V2 { max, .. } => read(max, |text| number(text, 0).zip(number(text, 1)))?,
        };
        quota_us.checked_mul(1_000_000)?.checked_div(period_us)
    }

    fn used_ns(&self) -> Option<u64> {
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

impl Default for Machine {
    fn default() -> Self {
        Self::new()
    }
}

impl Machine {
    /// The machine that this process runs on.
    pub fn new() -> Self {
        Self::under("/")
    }

    /// A machine whose `proc` and `sys` folders are under `root`.
    pub fn under(root: impl AsRef<Path>) -> Self {
        let root = root.as_ref();
        Self {
            quota: Quota::tightest(root),
            stat: root.join("proc/stat"),
            status: root.join("proc/self/status"),
            loadavg: root.join("proc/loadavg"),
            last: [const { AtomicU64::new(UNKNOWN) }; 5],
        }
    }

    /// CPU use in thousandths, between the last sample and `now_ns`. The first gives `None`.
    pub fn cpu_permille_at(&self, now_ns: u64) -> Option<u32> {
        let [time, .., result] = &self.last;
        let last_ns = time.load(Relaxed);
        let is_due = last_ns == UNKNOWN || now_ns.abs_diff(last_ns) >= SHORTEST_SPAN_NS;
        if is_due && time.compare_exchange(last_ns, now_ns, Relaxed, Relaxed).is_ok() {
            let permille = self.sample(now_ns.saturating_sub(last_ns));
            result.store(permille.map_or(UNKNOWN, |permille| permille.min(1000)), Relaxed);
        }
        result.load(Relaxed).try_into().ok()
    }

    /// The bounds are read each time, since a container can be resized while it runs.
    fn sample(&self, span_ns: u64) -> Option<u64> {
        let [_, used, busy, all, _] = &self.last;
        let growth = |word: &AtomicU64, total: u64| total.checked_sub(word.swap(total, Relaxed));
        let share = |used: Option<u64>, available: Option<u64>| {
            used?.checked_mul(1000)?.checked_div(available?)
        };
        let ticks = self.ticks();
        let of_cpus =
            ticks.and_then(|ticks| share(growth(busy, ticks.busy), growth(all, ticks.all)));
        let Some((quota, micro_cpus)) =
            self.quota.as_ref().and_then(|quota| Some((quota, quota.micro_cpus()?)))
        else {
            return of_cpus;
        };
        let available_ns = (span_ns / 1000).checked_mul(micro_cpus).map(|product| product / 1000);
        let of_quota = share(quota.used_ns().and_then(|total| growth(used, total)), available_ns);
        // Under a smaller quota, CPUs that neighbours keep busy say little about this process.
        let cpus_bind =
            ticks.is_some_and(|ticks| (1..=micro_cpus / 1_000_000).contains(&ticks.cpus));
        of_quota.max(of_cpus.filter(|_| cpus_bind))
    }

    /// If the allowed CPUs are not known, or a container numbers them anew, it counts all of them.
    fn ticks(&self) -> Option<Ticks> {
        let count = |allowed: &str| {
            let (mut machine, mut listed, mut cpus) = (None, Ticks::default(), 0);
            read_lines(&self.stat, |line| {
                let Some((cpu, columns)) =
                    line.strip_prefix("cpu").and_then(|rest| rest.split_once(' '))
                else {
                    return Some(());
                };
                match number(cpu, 0) {
                    None => machine.insert(Ticks::default()).add(columns),
                    Some(cpu) if is_listed(allowed, cpu) => listed.add(columns),
                    Some(_) => cpus += 1,
                }
                None
            });
            if listed.cpus == 0 {
                machine.map(|ticks| Ticks { cpus, ..ticks })
            } else {
                Some(listed)
            }
        };
        read_lines(&self.status, |line| line.strip_prefix("Cpus_allowed_list:").map(count))
            .unwrap_or_else(|| count(""))
    }
}

impl Readings for Machine {
    fn cpu_permille(&self) -> Option<u32> {
        self.cpu_permille_at(crate::coarse_now_ns())
    }

    fn load_permille(&self) -> Option<u32> {
        read(&self.loadavg, |text| text.split_whitespace().next()?.parse::<f64>().ok())
            .map(|load| (load * 1000.0).round() as u32)
    }
}
