//! The forms of step that have a [routine](crate::engine::rules::Rule::routine), and where a
//! [resolved](super::resolved) plan and a permit record keep each.

use crate::arithmetic::Field;

/// In the order of any plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Access,
    SystemBulkhead,
    Breaker,
    Bulkhead,
    Timeout,
    KeyedBucket,
    KeyedWindow,
    Bucket,
    Window,
    Lease,
    Retry,
    /// Any other step, and all that follow it.
    General,
}

/// The holds that routines use.
pub(super) const ROUTINE_HOLDS: u32 = 3;
pub(super) const PLACES: usize = 8;

impl Form {
    #[inline(always)]
    pub(super) const fn is_keyed(self) -> bool {
        matches!(self, Self::KeyedBucket | Self::KeyedWindow)
    }

    /// Where it is kept. The commonest come first, and forms that exclude each other share a place.
    #[inline(always)]
    pub(super) const fn place(self) -> usize {
        match self {
            Self::Breaker => 0,
            Self::Bulkhead => 1,
            Self::Bucket | Self::Window | Self::Lease => 2,
            Self::Timeout => 3,
            Self::Retry => 4,
            Self::SystemBulkhead => 5,
            Self::KeyedBucket | Self::KeyedWindow => 6,
            Self::Access => 7,
            Self::General => PLACES,
        }
    }

    /// Its hold in a permit record. The first two share a cache line with the record's head.
    #[inline(always)]
    pub(super) const fn hold(self) -> Option<usize> {
        match self {
            Self::Breaker => Some(0),
            Self::Bulkhead => Some(1),
            Self::SystemBulkhead => Some(2),
            _ => None,
        }
    }
}

/// The forms of a plan's steps, in the lowest [`BITS`](Self::BITS) of a word.
#[derive(Clone, Copy)]
pub(crate) struct Forms(pub(super) u64);

impl Forms {
    pub(super) const BITS: u32 = Self::flag(Form::General).ilog2() + 1;
    /// The parity of a plain bucket's word.
    pub(super) const PARITY: Field = Field::new(0, 1);
    /// The forms whose routines read a call's origin or keys.
    pub(super) const NAMED: u64 =
        Self::flag(Form::Access) | Self::flag(Form::KeyedBucket) | Self::flag(Form::KeyedWindow);

    #[inline(always)]
    pub(super) const fn flag(form: Form) -> u64 {
        2 << form as u64
    }

    #[inline(always)]
    pub(super) const fn has(self, form: Form) -> bool {
        self.0 & Self::flag(form) != 0
    }

    /// Whether it has any form from `first` to `last`.
    #[inline(always)]
    pub(super) const fn has_any(self, first: Form, last: Form) -> bool {
        self.0 & (2 * Self::flag(last) - Self::flag(first)) != 0
    }

    /// The position in the plan of its step of this form.
    pub(super) const fn position_of(self, form: Form) -> usize {
        (self.0 & (Self::flag(form) - Self::flag(Form::Access))).count_ones() as usize
    }
}
