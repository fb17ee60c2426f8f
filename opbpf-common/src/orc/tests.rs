//! Random kernels, whose tables are laid out as objtool, the linker and the boot leave them.

use std::collections::HashMap;

use fastrand::Rng;

use super::*;

const START: u64 = 0xffff_ffff_8100_0000;
const BLOCKS: u64 = 24;
const ADDRESSES: u64 = 0xffff_ffff_8300_0000;
const CALL: u64 = 2;
/// The numbers of rsp and of the caller's rsp, before Linux 7 and since.
const NUMBERINGS: [(u64, u64); 2] = [(5, 1), (3, 8)];

/// The top 16 bits are the start of the next entry.
fn entry(kind: u64, stack: (u64, i16), saved: (u64, i16)) -> Entry {
    let offsets = u64::from(stack.1 as u16) | u64::from(saved.1 as u16) << 16;
    Entry(offsets | stack.0 << 32 | saved.0 << 36 | kind << 40 | 0xa5a5 << 48)
}

fn model(rsp: u64) -> Entry {
    entry(CALL, (rsp, 8), (UNDEFINED, 0))
}

struct Kernel {
    /// The start of each row. Its entry is its number, counted from 1.
    starts: Vec<u64>,
    tables: Tables,
    /// From [`ADDRESSES`] on.
    memory: Vec<u8>,
}

impl Kernel {
    fn new(random: &mut Rng) -> Self {
        let (mut starts, end) = (Vec::from([START]), START + (BLOCKS << BLOCK_BITS));
        // From a row at each byte to whole blocks without one. The end of a section can share its
        // address with the start of the next.
        let gaps = [1..2, 0..12, 1..700][random.usize(..3)].clone();
        while starts[starts.len() - 1] <= end {
            starts.push(starts[starts.len() - 1] + random.u64(gaps.clone()));
        }
        let places = (ADDRESSES..).step_by(4);
        let relative = starts.iter().zip(places).map(|(start, at)| start.wrapping_sub(at) as u32);
        let mut memory: Vec<u8> = relative.flat_map(u32::to_le_bytes).collect();
        let entries = ADDRESSES + memory.len() as u64;
        memory.extend((1..=starts.len()).flat_map(|row| row.to_le_bytes().into_iter().take(6)));
        let index = ADDRESSES + memory.len() as u64;
        let first_rows = (0..=BLOCKS).map(|block| row(&starts, START + (block << BLOCK_BITS)) - 1);
        memory.extend(first_rows.flat_map(|row| (row as u32).to_le_bytes()));
        let code = Code { start: START, bytes: end - START, hooks: [0; 2] };
        Self {
            starts,
            tables: Tables { code, addresses: ADDRESSES, entries, index, model: 0 },
            memory,
        }
    }

    fn search(&self, address: u64) -> u64 {
        let read = |at: u64| {
            let bytes = self.memory.get(at.wrapping_sub(ADDRESSES) as usize..)?.first_chunk()?;
            Some(u64::from_le_bytes(*bytes))
        };
        self.tables.entry(address, |at| read(at).unwrap_or(0)).0 % (1 << 48)
    }
}

/// The last that starts at or before `address`, counted from 1.
fn row(starts: &[u64], address: u64) -> u64 {
    starts.iter().filter(|start| **start <= address).count() as u64
}

#[test]
fn each_address_has_the_last_row_that_starts_at_or_before_it() {
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let kernel = Kernel::new(random);
        for _ in 0..500 {
            let address = START + random.u64(..kernel.tables.code.bytes);
            assert_eq!(kernel.search(address), row(&kernel.starts, address), "seed {seed}");
        }
    }
}

#[test]
fn a_wrong_index_gives_the_right_row_or_none() {
    let mut failures = 0;
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let mut kernel = Kernel::new(random);
        for word in kernel.memory[(kernel.tables.index - ADDRESSES) as usize..].chunks_mut(4) {
            word.copy_from_slice(&random.u32(..kernel.starts.len() as u32 - 1).to_le_bytes());
        }
        for _ in 0..100 {
            let address = START + random.u64(..kernel.tables.code.bytes);
            let found = kernel.search(address);
            assert!([0, row(&kernel.starts, address)].contains(&found), "seed {seed}");
            failures += u32::from(found == 0);
        }
    }
    assert!(failures > 0);
}

#[test]
fn random_stacks_are_walked_exactly_under_either_numbering() {
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let (rsp, callers_rsp) = NUMBERINGS[random.usize(..2)];
        let mut frame = Frame { address: START, sp: 0xffff_c900_0010_0000, bp: random.u64(..) };
        let (mut stack, mut callers) = (HashMap::new(), Vec::new());
        for _ in 0..random.usize(1..40) {
            let caller = frame;
            stack.insert(caller.sp - 8, caller.address + 1);
            let bytes = 8 * random.i16(8..400);
            (frame.address, frame.sp) = (START + random.u64(..1 << 24), caller.sp - bytes as u64);
            // rbp is left alone, is the frame pointer, or holds some other value.
            let (base, saved) = match random.u8(..3) {
                0 => ((rsp, bytes), (UNDEFINED, 0)),
                1 => ((RBP, 16), (callers_rsp, -16)),
                _ => ((rsp, bytes), (callers_rsp, -8 * random.i16(2..8))),
            };
            if saved.0 != UNDEFINED {
                stack.insert(caller.sp.wrapping_add_signed(saved.1.into()), caller.bp);
                frame.bp = if base.0 == RBP { caller.sp - 16 } else { random.u64(..) };
            }
            callers.push((entry(CALL, base, saved), caller));
        }
        for (entry, caller) in callers.into_iter().rev() {
            let found = frame.leave(entry.rule(model(rsp)), |at| stack.get(&at).copied());
            assert_eq!((found, frame), (Some(caller.address + 1), caller), "seed {seed}");
        }
    }
}

#[test]
fn any_other_frame_is_left_to_the_kernel() {
    for (rsp, callers_rsp) in NUMBERINGS {
        let (plain, unsaved) = ((rsp, 64), (UNDEFINED, 0));
        let others = [
            ("no row", Entry(0)),
            ("the end of the stack", entry(1, plain, unsaved)),
            ("an interrupt's registers", entry(3, plain, unsaved)),
            ("a call that counts as a signal", entry(CALL | 8, plain, unsaved)),
            ("a switch of stacks", entry(CALL, (9, 8), unsaved)),
            ("the other numbering's rsp", entry(CALL, (8 - rsp, 8), unsaved)),
            ("a huge frame", entry(CALL, (rsp, 4104), unsaved)),
            ("a frame that goes down", entry(CALL, (rsp, -8), unsaved)),
            ("rbp saved by itself", entry(CALL, plain, (RBP, 0))),
            ("rbp saved far down", entry(CALL, (rsp, 256), (callers_rsp, -136))),
            ("rbp saved in the caller", entry(CALL, plain, (callers_rsp, 0))),
        ];
        for (name, entry) in others {
            assert_eq!(entry.rule(model(rsp)), Rule::UNKNOWN, "{name}");
        }
    }
    assert_eq!(model(6).rule(model(6)), Rule::UNKNOWN, "a third numbering");
    let mut frame = Frame { address: START, sp: 4096, bp: 8192 };
    assert_eq!(frame.leave(Rule::UNKNOWN, |_| Some(START)), None);
}

#[test]
fn a_module_or_a_tracers_hook_is_no_frame() {
    let code = Code { start: START, bytes: 4096, hooks: [START + 16, START + 32] };
    let offsets = [0, 1, 16, 17, 32, 4096, 4097];
    assert_eq!(
        offsets.map(|offset| code.has_frame_at(START + offset)),
        [false, true, false, true, false, true, false]
    );
    assert!(!Code::default().has_frame_at(START));
}
