//! What is asked of the processor itself.

use resilience_core::Word;

use crate::os;

/// How this machine tells the number of the current CPU.
#[derive(Clone, Copy)]
pub(crate) struct CpuHint {
    #[cfg(target_arch = "x86_64")]
    has_rdpid: bool,
}

impl CpuHint {
    pub(crate) fn new() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__cpuid, __cpuid_count};
            const RDPID: u32 = 1 << 22;
            #[allow(unused_unsafe, reason = "older compilers need it")]
            // SAFETY: every x86-64 processor has the instruction, and leaf 0 names the last leaf.
            let has_rdpid = unsafe { __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ecx & RDPID != 0 };
            Self { has_rdpid }
        }
        #[cfg(not(target_arch = "x86_64"))]
        Self {}
    }

    /// The CPU that this thread was on a moment ago, in the lowest bits.
    #[inline(always)]
    pub(crate) fn get(self) -> usize {
        #[cold]
        #[inline(never)]
        fn ask_the_system() -> usize {
            os::cpu_hint()
        }
        #[cfg(target_arch = "x86_64")]
        if self.has_rdpid {
            let number;
            // SAFETY: the processor has the instruction, which only reads a register that the
            // system sets for each CPU.
            unsafe {
                std::arch::asm!("rdpid {}", out(reg) number, options(nomem, nostack, preserves_flags));
            }
            return number;
        }
        ask_the_system()
    }
}

/// Starts to load a word into the cache. The word need have no memory behind it.
#[inline(always)]
pub(crate) fn prefetch(word: &Word) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(word.as_ptr().cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every arm64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) word, options(readonly, nostack, preserves_flags));
    }
    _ = word;
}
