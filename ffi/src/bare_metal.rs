//! What a build with no operating system has in place of one.

#[cfg(not(target_has_atomic = "64"))]
mod critical {
    unsafe extern "C" {
        /// You define this for a microcontroller; elsewhere nothing calls it. It keeps out every
        /// interrupt and core that uses the library, and returns what `rsl_critical_exit` needs to
        /// undo that. It may be called with interrupts already masked.
        pub fn rsl_critical_enter() -> u32;
        /// You define this too. It ends the critical section that returned `saved`.
        pub fn rsl_critical_exit(saved: u32);
    }

    struct Supplied;
    critical_section::set_impl!(Supplied);

    // SAFETY: the header asks of the two functions what the trait does.
    unsafe impl critical_section::Impl for Supplied {
        #[inline(always)]
        unsafe fn acquire() -> u32 {
            // SAFETY: the trait's caller pairs it with `release`.
            unsafe { rsl_critical_enter() }
        }

        #[inline(always)]
        unsafe fn release(saved: u32) {
            // SAFETY: the trait's caller passes what `acquire` returned.
            unsafe { rsl_critical_exit(saved) }
        }
    }
}

/// Rust requires one. `make firmware` checks, by its symbol, that nothing can reach it.
#[panic_handler]
#[inline(never)]
fn halt(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
