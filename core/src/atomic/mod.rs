//! The one source of atomics, so that loom runs the shipped code.

#[cfg(not(target_has_atomic = "64"))]
mod chip_word;
#[cfg(feature = "hosted")]
mod reference;
#[cfg(resilience_loom)]
mod watched;

#[cfg(not(target_has_atomic = "64"))]
pub(crate) use chip_word::AtomicU64;
#[cfg(all(target_has_atomic = "64", not(resilience_loom)))]
pub(crate) use core::sync::atomic::AtomicU64;
#[cfg(not(resilience_loom))]
pub(crate) use core::sync::atomic::fence;
#[cfg(resilience_loom)]
pub(crate) use {loom::sync::atomic::fence, watched::AtomicU64};

#[cfg(feature = "hosted")]
pub(crate) use reference::AtomicRef;

pub(crate) use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

/// The unit of all shared state. Zeroed words are a valid empty state everywhere.
pub type Word = AtomicU64;

/// One bucket of a window, or one entry of a key table.
pub type Pair = [Word; 2];

/// Storage for `N` buckets or entries.
pub type Pairs<const N: usize> = [Pair; N];

/// Declares a function that is `const` except under loom, whose atomics are built at run time.
macro_rules! const_fn {
    ($(#[$meta:meta])* $vis:vis fn $($rest:tt)*) => {
        #[cfg(not(resilience_loom))]
        $(#[$meta])* $vis const fn $($rest)*
        #[cfg(resilience_loom)]
        $(#[$meta])* $vis fn $($rest)*
    };
}

#[cfg(not(resilience_loom))]
macro_rules! zeroed {
    ($element:expr; $len:expr) => {
        [const { $element }; $len]
    };
}

#[cfg(resilience_loom)]
macro_rules! zeroed {
    ($element:expr; $len:expr) => {
        core::array::from_fn::<_, { $len }, _>(|_| $element)
    };
}

const_fn! {
    pub(crate) fn zero_words<const N: usize>() -> [Word; N] {
        zeroed![Word::new(0); N]
    }
}

const_fn! {
    pub(crate) fn zero_pairs<const N: usize>() -> Pairs<N> {
        zeroed![zero_words::<2>(); N]
    }
}

/// Declares a struct of plain numbers that the engine keeps in words.
///
/// Such words are written before the plan that names them is published and never change while a
/// permit pins it, so Relaxed is enough to read and write them.
macro_rules! record {
    ($(#[$meta:meta])* $vis:vis struct $name:ident[$len:literal] {
        $($(#[$field_meta:meta])* $field:ident,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(C)]
        $vis struct $name {
            $($(#[$field_meta])* pub(crate) $field: u64,)*
        }

        impl $name {
            /// The words that it takes.
            #[allow(dead_code, reason = "not every record has another after it")]
            pub(crate) const WORDS: usize = $len;

            #[cfg_attr(target_has_atomic = "64", inline(always))]
            pub(crate) fn load(words: &[$crate::Word]) -> Option<Self> {
                let [$($field),*] = words.first_chunk::<$len>()?;
                Some(Self { $($field: $field.load($crate::atomic::Relaxed)),* })
            }

            pub(crate) fn store(&self, words: &[$crate::Word]) {
                $crate::atomic::store_all(words, &[$(self.$field),*]);
            }
        }
    };
}

/// Loads some fields of a [`record!`], and leaves the others zero. The compiler drops no atomic load,
/// even if nothing uses it. It returns `None` from the function if there are too few words.
#[cfg(feature = "hosted")]
macro_rules! load_only {
    ($words:expr => $name:ident { $($field:ident),* }) => {{
        let words: &[$crate::Word] = $words;
        $name {
            $($field: words.get(core::mem::offset_of!($name, $field) / 8)?.load($crate::atomic::Relaxed),)*
            ..Default::default()
        }
    }};
}

/// One copy of the loop serves every record, which matters on a microcontroller.
#[inline(never)]
pub(crate) fn store_all(words: &[Word], values: &[u64]) {
    words.iter().zip(values).for_each(|(word, value)| word.store(*value, Relaxed));
}

/// Replaces `seen` with `next`, and tells whether it did.
///
/// AcqRel: the partner of every Acquire load of the same word, and of the next replacement.
#[cfg_attr(target_has_atomic = "64", inline(always))]
pub(crate) fn replace(word: &Word, seen: u64, next: u64) -> bool {
    word.compare_exchange(seen, next, AcqRel, Acquire).is_ok()
}

/// Like [`replace`], on a word that many calls compete for. The loser pauses for a fixed moment,
/// which lets the winner keep the cache line for a few calls; it waits for nobody.
#[inline(always)]
pub(crate) fn compete(word: &Word, seen: u64, next: u64) -> bool {
    let won = replace(word, seen, next);
    if !won {
        back_off();
    }
    won
}

/// In line, since a call would make its caller keep values out of registers.
#[cold]
#[inline(always)]
fn back_off() {
    // Under loom a pause would only yield, and on one core there is nobody to make room for.
    #[cfg(all(not(resilience_loom), target_has_atomic = "64"))]
    for _ in 0..32 {
        core::hint::spin_loop();
    }
}

/// Stands between a SeqCst write and SeqCst loads of other words. They are already ordered, but
/// loom weakens SeqCst accesses to AcqRel and models the order only for fences.
#[inline(always)]
pub(crate) fn seq_cst_order() {
    #[cfg(resilience_loom)]
    fence(SeqCst);
}

/// Moves a deadline on by `period_ns` if it is due, for exactly one of the callers that find it
/// so. That caller learns how long ago the period began.
#[inline(always)]
pub(crate) fn win_period(due_ns: &Word, now_ns: u64, period_ns: u64) -> Option<u64> {
    // Relaxed: the deadline only elects a caller, and guards no other word.
    let due = due_ns.load(Relaxed);
    (now_ns >= due && replace(due_ns, due, now_ns.saturating_add(period_ns)))
        .then(|| (now_ns - due).saturating_add(period_ns))
}
