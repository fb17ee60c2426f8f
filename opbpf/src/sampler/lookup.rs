//! Asks the kernel for the name of one of its addresses. That takes microseconds, where printing
//! all of `/proc/kallsyms` takes it a twentieth of a second.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya::Ebpf;
use aya::programs::RawTracePoint;
use opbpf_common::messages::SYMBOL_BYTES;

use super::SharedWords;
use crate::units::Address;

const BPF_PROG_TEST_RUN: i32 = 10;

pub struct KernelLookup {
    program: OwnedFd,
    answer: SharedWords,
}

/// The member `test` of `union bpf_attr`, up to the context.
#[repr(C)]
#[derive(Default)]
struct Run {
    program: i32,
    _result: u32,
    _data: [u64; 4],
    context_bytes: u32,
    _context_out_bytes: u32,
    context: u64,
}

impl KernelLookup {
    pub(super) fn load(programs: &mut Ebpf) -> Option<Self> {
        let program: &mut RawTracePoint = programs.program_mut("look_up")?.try_into().ok()?;
        program.load().ok()?;
        let program = program.fd().ok()?.as_fd().try_clone_to_owned().ok()?;
        Some(Self { program, answer: SharedWords::map(programs.map("SYMBOL")?).ok()? })
    }

    /// As printk's `%pS` has it: `NAME+0xOFFSET/0xSIZE`, with ` [MODULE]` if it is in one, or just
    /// a number if it is in no symbol.
    pub fn text(&mut self, address: Address) -> Option<String> {
        // A run that fails must not leave the last answer standing.
        self.answer.write(0, &[0]);
        run_by_hand(&self.program, &mut [address.0]).ok()?;
        let words: [u64; SYMBOL_BYTES / 8] = self.answer.read(0);
        let text = CStr::from_bytes_until_nul(bytemuck::bytes_of(&words)).ok()?;
        Some(text.to_string_lossy().into_owned())
    }
}

pub(super) fn run_by_hand(program: &OwnedFd, context: &mut [u64]) -> io::Result<()> {
    let mut run = Run {
        program: program.as_raw_fd(),
        context_bytes: size_of_val(context) as u32,
        context: context.as_mut_ptr() as u64,
        ..Run::default()
    };
    // SAFETY: the kernel uses no more than the given sizes of the request and the context.
    let status =
        unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_TEST_RUN, &raw mut run, size_of::<Run>()) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
