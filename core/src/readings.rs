//! What overload control can be told of the machine.

/// Measurements of the machine. Each is asked for at most four times a second for each rule.
pub trait Readings {
    /// CPU use in thousandths of what the process may use, if known.
    fn cpu_permille(&self) -> Option<u32> {
        None
    }

    /// The one-minute load average in thousandths, if known.
    fn load_permille(&self) -> Option<u32> {
        None
    }
}

/// A reading that a controller holds down, and its threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// CPU use, in thousandths.
    Cpu(u32),
    /// The average response time, in nanoseconds.
    AverageTime(u64),
    /// The load average, in thousandths.
    Load(u32),
}
