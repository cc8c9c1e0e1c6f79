//! Settings of the whole process, which safe Rust cannot reach.

/// Once glibc has freed a large block, it keeps up to 64 MB for each of its heaps. This holds it to a few.
pub fn return_large_blocks_at_once() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 2 << 20), (libc::M_TRIM_THRESHOLD, 2 << 20)] {
        // SAFETY: the allocator takes its own lock, and any size is valid.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// Gives the system the free pages that lie between live allocations.
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the allocator takes its own locks, and touches nothing that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
}
