//! The allocator keeps what a boot, a reload or a crowd of runs has freed, until it is told otherwise.

pub fn give_back() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "it takes no pointer, and may be called at any time from any thread")]
    unsafe {
        libc::malloc_trim(0);
    }
}
