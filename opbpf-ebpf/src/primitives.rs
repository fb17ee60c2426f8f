//! Instructions and helpers in the shapes that the rest of the program wants.

use core::arch::asm;
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::helpers::generated as helpers;
use bytemuck::Pod;

use crate::maps::RING;

/// Defines an atomic read-modify-write that is also a full barrier, and returns what was there.
/// `core` has none for BPF.
macro_rules! atomic {
    ($name:ident) => {
        /// # Safety
        /// `word` must point into a map value.
        #[inline(always)]
        pub unsafe fn $name(word: *mut u64, operand: u64) -> u64 {
            let before;
            // SAFETY: the caller vouches for the pointer.
            unsafe {
                asm!(
                    concat!("{value} = ", stringify!($name), "((u64 *)({word} + 0), {value})"),
                    word = in(reg) word,
                    value = inout(reg) operand => before,
                );
            }
            before
        }
    };
}
atomic!(atomic_fetch_add);
atomic!(atomic_fetch_and);
atomic!(atomic_fetch_or);

/// Adds one to a word that only this CPU writes. Whoever sees that also sees all earlier writes.
/// x86-64 keeps writes in order by itself, and a barrier would wait for each that misses its caches.
///
/// # Safety
/// `word` must point into a map value.
#[inline(always)]
pub unsafe fn finish_increment(word: *mut u64) {
    // SAFETY: the caller vouches for the pointer. The compiler moves no write across the instruction.
    unsafe {
        if cfg!(bpf_target_arch = "x86_64") {
            let next = word.read_volatile() + 1;
            asm!("*(u64 *)({0} + 0) = {1}", in(reg) word, in(reg) next, options(nostack));
        } else {
            atomic_fetch_add(word, 1);
        }
    }
}

/// Hides what the compiler knows of `value`, so that it keeps a bound that the verifier needs.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: the instruction changes nothing. Without one, two line records would share an
    // instruction, which the kernel refuses.
    unsafe { asm!("{0} = {0}", inout(reg) value, options(pure, nomem, nostack)) };
    value
}

/// Makes the compiler forget what it has read through `value`. With ten registers, a loop is shorter
/// if it reads again than if it keeps all that it might need.
#[inline(always)]
pub fn anew<T>(value: &mut T) -> &mut T {
    let mut pointer = ptr::from_mut(value);
    // SAFETY: as in `opaque`, so the pointer stays what it was.
    unsafe {
        asm!("{0} = {0}", inout(reg) pointer, options(nostack));
        &mut *pointer
    }
}

/// One load, where the compiler would make eight. The verifier allows that in a map value.
///
/// # Safety
/// `bytes` must point at eight bytes of a map value.
#[inline(always)]
pub unsafe fn load_unaligned(bytes: *const u8) -> u64 {
    let word;
    // SAFETY: the caller vouches for the pointer.
    unsafe {
        asm!("{0} = *(u64 *)({1} + 0)", lateout(reg) word, in(reg) bytes, options(readonly, nostack))
    };
    word
}

/// The value at a kernel address, or zeros if it cannot be read.
#[inline(always)]
pub fn read_kernel<T: Pod>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the source and fills all of the destination, even when it fails.
    unsafe {
        let size = size_of::<T>() as u32;
        helpers::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size, address as *const c_void);
        value.assume_init()
    }
}

/// Copies kernel memory. The compiler's own copy takes two instructions for each word.
#[inline(always)]
pub fn copy_kernel<T: Pod>(destination: &mut T, source: *const c_void) {
    let size = size_of::<T>() as u32;
    // SAFETY: the helper checks the source, and any bytes are a valid `T`.
    unsafe { helpers::bpf_probe_read_kernel(ptr::from_mut(destination).cast(), size, source) };
}

/// Likewise, for the first `bytes` of `destination`. Returns whether they could be read.
#[inline(always)]
pub fn copy_kernel_start<T: Pod>(destination: &mut T, address: u64, bytes: u64) -> bool {
    let (destination, bytes) = (ptr::from_mut(destination).cast(), opaque(bytes));
    // SAFETY: likewise, and it writes no further than the end of `destination`.
    bytes <= size_of::<T>() as u64
        && unsafe {
            helpers::bpf_probe_read_kernel(destination, bytes as u32, address as *const c_void) == 0
        }
}

/// Copies memory of the current process. This fails if any page of it is not resident.
#[inline(always)]
pub fn copy_user<T: Pod>(destination: &mut T, address: u64) -> bool {
    let (destination, size) = (ptr::from_mut(destination).cast(), size_of::<T>() as u32);
    // SAFETY: the helper checks the source, and any bytes are a valid `T`.
    unsafe { helpers::bpf_probe_read_user(destination, size, address as *const c_void) == 0 }
}

/// Likewise, for the first `bytes` of `destination`.
#[inline(always)]
pub fn copy_user_start<T: Pod>(destination: &mut T, address: u64, bytes: u64) -> bool {
    let (destination, bytes) = (ptr::from_mut(destination).cast(), opaque(bytes));
    // SAFETY: likewise, and it writes no further than the end of `destination`.
    bytes <= size_of::<T>() as u64
        && unsafe {
            helpers::bpf_probe_read_user(destination, bytes as u32, address as *const c_void) == 0
        }
}

/// CLOCK_MONOTONIC.
#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_ktime_get_ns() }
}

/// Calls `body` with 0, 1, ... up to `times`, or until it returns [`STOP`].
#[inline(always)]
pub fn repeat<T>(times: u32, body: extern "C" fn(u32, &mut &mut T) -> u64, mut state: &mut T) {
    // SAFETY: the helper passes its third argument, which must be on the stack, on to `body`.
    unsafe { helpers::bpf_loop(times, body as *mut c_void, (&raw mut state).cast(), 0) };
}
pub const CONTINUE: u64 = 0;
pub const STOP: u64 = 1;

/// Whether the recorder is woken for a message, or finds it at its next visit.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Urgency {
    Later = aya_ebpf::bindings::BPF_RB_NO_WAKEUP,
    Now = aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP,
}

/// Sends the first `bytes` of `message` to the recorder, if the ring has room.
#[inline(always)]
pub fn send<T: Pod>(message: &T, bytes: u64, urgency: Urgency) -> bool {
    let bytes = opaque(bytes);
    if bytes > size_of::<T>() as u64 {
        return false;
    }
    let message = ptr::from_ref(message).cast_mut().cast();
    // SAFETY: the helper only reads, and no further than the end of `message`.
    unsafe { helpers::bpf_ringbuf_output(ring(), message, bytes, urgency as u64) == 0 }
}

/// Bytes in the ring that the recorder has yet to read.
#[inline(always)]
pub fn backlog_bytes() -> u64 {
    // SAFETY: the argument is a ring buffer.
    unsafe { helpers::bpf_ringbuf_query(ring(), aya_ebpf::bindings::BPF_RB_AVAIL_DATA.into()) }
}

#[inline(always)]
fn ring() -> *mut c_void {
    (&raw const RING).cast_mut().cast()
}
