//! Finds the running kernel's ORC tables. `/proc/kallsyms` would take a twentieth of a second, so
//! the kernel is asked for each name. Only a kind of BPF program that aya cannot load may do that,
//! and it is assembled here.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use opbpf_common::orc::{ADDRESS_BYTES, Code, ENTRY_BYTES, MAX_CODE_BYTES, Tables};

use super::lookup::run_by_hand;

const NAMES: [&str; 9] = [
    "_stext",
    "_etext",
    "__start_orc_unwind_ip",
    "__stop_orc_unwind_ip",
    "__start_orc_unwind",
    "__stop_orc_unwind",
    "do_exit",
    // A kernel that has no such tracer lacks the name.
    "return_to_handler",
    "arch_rethook_trampoline",
];

const BPF_PROG_LOAD: i32 = 5;
const BPF_PROG_TYPE_SYSCALL: u32 = 31;
const BPF_F_SLEEPABLE: u32 = 1 << 4;
const BPF_FUNC_KALLSYMS_LOOKUP_NAME: i32 = 179;

/// `None` if the kernel has none, or hides its addresses.
pub fn find() -> Option<Tables> {
    let mut found = [0_u64; NAMES.len()];
    run_by_hand(&load(&assemble()).ok()?, &mut found).ok()?;
    let [start, end, addresses, addresses_end, entries, entries_end, model, hooks @ ..] = found;
    let rows = addresses_end.checked_sub(addresses)? / ADDRESS_BYTES;
    let code = Code { start, bytes: end.checked_sub(start)?, hooks };
    let is_known = ![start, addresses, entries, model].contains(&0)
        && code.bytes < MAX_CODE_BYTES
        && entries_end.checked_sub(entries)? == rows * ENTRY_BYTES;
    // The linker puts the index right after the entries, and only some kernels have a name for it.
    let index = entries_end.next_multiple_of(4);
    is_known.then_some(Tables { code, addresses, entries, index, model })
}

/// A program that writes the address of each name, or 0, into its context. For the encoding:
/// <https://docs.kernel.org/bpf/standardization/instruction-set.html>.
fn assemble() -> Vec<u64> {
    const MOVE: u64 = 0xbf;
    const SET: u64 = 0xb7;
    const ADD: u64 = 0x07;
    const SET_BYTE: u64 = 0x72;
    const SET_WORD: u64 = 0x7a;
    const LOAD: u64 = 0x79;
    const STORE: u64 = 0x7b;
    const CALL: u64 = 0x85;
    const EXIT: u64 = 0x95;
    let (context, frame, answer, text) = (6, 10, -8, -64);
    let encode = |operation: u64, to: u64, from: u64, offset: i16, value: i32| {
        operation | to << 8 | from << 12 | u64::from(offset as u16) << 16 | (value as u64) << 32
    };
    let mut program = vec![encode(MOVE, context, 1, 0, 0)];
    for (place, name) in (0..).step_by(8).zip(NAMES) {
        let bytes = (text..).zip(name.bytes().chain([0]));
        program.extend(bytes.map(|(at, byte)| encode(SET_BYTE, frame, 0, at, byte.into())));
        program.extend([
            encode(SET_WORD, frame, 0, answer, 0),
            encode(MOVE, 1, frame, 0, 0),
            encode(ADD, 1, 0, 0, text.into()),
            encode(SET, 2, 0, 0, name.len() as i32 + 1),
            encode(SET, 3, 0, 0, 0),
            encode(MOVE, 4, frame, 0, 0),
            encode(ADD, 4, 0, 0, answer.into()),
            encode(CALL, 0, 0, 0, BPF_FUNC_KALLSYMS_LOOKUP_NAME),
            encode(LOAD, 0, frame, answer, 0),
            encode(STORE, context, 0, place, 0),
        ]);
    }
    program.extend([encode(SET, 0, 0, 0, 0), encode(EXIT, 0, 0, 0, 0)]);
    program
}

fn load(program: &[u64]) -> io::Result<OwnedFd> {
    /// The member of `union bpf_attr` that loads a program, up to its flags.
    #[repr(C)]
    struct Request {
        kind: u32,
        length: u32,
        program: u64,
        license: u64,
        _log: [u32; 5],
        flags: u32,
    }
    let request = Request {
        kind: BPF_PROG_TYPE_SYSCALL,
        length: program.len() as u32,
        program: program.as_ptr() as u64,
        license: c"Dual MIT/GPL".as_ptr() as u64,
        _log: [0; 5],
        flags: BPF_F_SLEEPABLE,
    };
    // SAFETY: the kernel reads no more than the given sizes.
    let loaded =
        unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_LOAD, &request, size_of::<Request>()) };
    if loaded < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(loaded as i32) })
}
