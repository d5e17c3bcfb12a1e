//! A reference that threads can replace. It is the crate's only `unsafe`.
#![allow(unsafe_code)]

use core::marker::PhantomData;

use super::{Acquire, Release, Word};

/// The address is kept in a [`Word`], so that loom sees it like any other.
pub(crate) struct AtomicRef<'a, T>(Word, PhantomData<fn(&'a T) -> &'a T>);

fn address_of<T>(target: &T) -> u64 {
    core::ptr::from_ref(target).expose_provenance() as u64
}

// Release pairs with Acquire, so that a target is seen as it was when it was stored.
impl<'a, T: Sync> AtomicRef<'a, T> {
    pub(crate) fn new(target: &'a T) -> Self {
        Self(Word::new(address_of(target)), PhantomData)
    }

    pub(crate) fn store(&self, target: &'a T) {
        self.0.store(address_of(target), Release);
    }

    #[inline(always)]
    pub(crate) fn load(&self) -> &'a T {
        let target = core::ptr::with_exposed_provenance(self.0.load(Acquire) as usize);
        // SAFETY: the word is private, and only ever holds the exposed address of a `&'a T`. The
        // type is invariant in `'a`, so no shorter one can be stored, and `T` is `Sync`.
        unsafe { &*target }
    }
}
