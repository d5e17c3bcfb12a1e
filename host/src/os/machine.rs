//! CPU and load readings. Paths are found once; a reading then allocates nothing.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::Readings;
use resilience_core::limits::MILLISECOND_NS;

/// A shorter span would mostly measure the scheduler's ticks, so the last reading stands.
const SHORTEST_SPAN_NS: u64 = 200 * MILLISECOND_NS;
const UNKNOWN: u64 = u64::MAX;

/// Reads CPU use and the load average from `/proc` and the cgroup files.
///
/// CPU use is a share of the tightest cgroup quota (v1 or v2) over this process, and of the whole
/// machine where there is none.
#[derive(Debug)]
pub struct Machine {
    quota: Option<Quota>,
    stat: PathBuf,
    loadavg: PathBuf,
    /// The last sample: its time, the CPU time used and the CPU time there was; and its result.
    /// Relaxed: one caller at a time wins the time, and a mixed sample costs one wrong reading.
    last: [AtomicU64; 4],
}

#[derive(Debug)]
enum Quota {
    V1 { quota: PathBuf, period: PathBuf, usage: PathBuf },
    V2 { max: PathBuf, stat: PathBuf },
}

/// Parses the start of a small file.
fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut buffer = [0; 512];
    let len = File::open(path).and_then(|mut file| file.read(&mut buffer)).ok()?;
    parse(str::from_utf8(&buffer[..len]).ok()?)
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
            loadavg: root.join("proc/loadavg"),
            last: [const { AtomicU64::new(UNKNOWN) }; 4],
        }
    }

    /// CPU use in thousandths, between the last sample and `now_ns`. The first gives `None`.
    pub fn cpu_permille_at(&self, now_ns: u64) -> Option<u32> {
        let [time, used, capacity, result] = &self.last;
        let last_ns = time.load(Relaxed);
        let is_due = last_ns == UNKNOWN || now_ns.saturating_sub(last_ns) >= SHORTEST_SPAN_NS;
        if is_due && time.compare_exchange(last_ns, now_ns, Relaxed, Relaxed).is_ok() {
            let growth =
                |word: &AtomicU64, total: u64| total.checked_sub(word.swap(total, Relaxed));
            let share = |used: Option<u64>, available: Option<u64>| {
                used?.checked_mul(1000)?.checked_div(available?)
            };
            let permille = match &self.quota {
                // The quota is read each time, since a container can be resized while it runs.
                Some(quota) => {
                    let available_ns = || {
                        (now_ns.checked_sub(last_ns)? / 1000)
                            .checked_mul(quota.micro_cpus()?)
                            .map(|product| product / 1000)
                    };
                    share(quota.used_ns().and_then(|total| growth(used, total)), available_ns())
                }
                None => self
                    .host_ticks()
                    .and_then(|(busy, all)| share(growth(used, busy), growth(capacity, all))),
            };
            result.store(permille.map_or(UNKNOWN, |permille| permille.min(1000)), Relaxed);
        }
        result.load(Relaxed).try_into().ok()
    }

    /// The ticks that all CPUs have been busy, and all their ticks.
    fn host_ticks(&self) -> Option<(u64, u64)> {
        read(&self.stat, |text| {
            // User, nice, system, idle, waiting for I/O, two kinds of interrupt, and stolen.
            let line = text.lines().next()?.strip_prefix("cpu ")?;
            let all =
                (0..8).filter_map(|position| number(line, position)).fold(0, u64::saturating_add);
            Some((all.checked_sub(number(line, 3)?.checked_add(number(line, 4)?)?)?, all))
        })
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
