//! Returns freed memory to the operating system. The allocator would otherwise keep what a boot, a reload or a burst of
//! runs has freed.

pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "it takes no pointer, and may be called at any time from any thread")]
    unsafe {
        libc::malloc_trim(0);
    }
}
