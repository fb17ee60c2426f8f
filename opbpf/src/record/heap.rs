//! When the recorder's freed memory goes back to the kernel. This is for glibc's allocator alone.

use std::time::Duration;

use crate::units::Time;

const TRIM_INTERVAL: Duration = Duration::from_secs(30);

pub struct Heap {
    trimmed: Time,
}

impl Heap {
    /// glibc would give the buffers of each slice back, and fault them in again for the next.
    pub fn keep_between_slices(now: Time) -> Self {
        #[cfg(target_env = "gnu")]
        // SAFETY: they only set parameters of the allocator.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
        }
        Self { trimmed: now }
    }

    /// By itself it gives back only the end of a heap, so resident memory would rise with each
    /// new peak and never fall.
    pub fn trim_if_due(&mut self, now: Time) {
        if now.since(self.trimmed) >= TRIM_INTERVAL {
            self.trimmed = now;
            #[cfg(target_env = "gnu")]
            // SAFETY: it touches only memory that is free.
            unsafe {
                libc::malloc_trim(0);
            }
        }
    }
}
