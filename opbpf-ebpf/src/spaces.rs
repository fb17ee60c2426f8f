//! The address spaces that the recorder has published: finds one, and withdraws one that has
//! become untrue.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use opbpf_common::arena::{self, BANK_WORDS, Banks, PROCESS_SETS, Words};
use opbpf_common::messages::{Head, Kind, Vacancy};

use crate::maps::{ARENA, PROCESSES, setting};
use crate::primitives::{Urgency, now_ns, opaque, read_kernel, send};
use crate::targets::is_target;
use crate::task::Current;

pub struct Arena;

#[repr(transparent)]
pub struct Bank([u64; BANK_WORDS as usize]);

impl Banks for Arena {
    type Bank = Bank;

    #[inline(always)]
    fn bank(&self, position: u32) -> Option<&Bank> {
        let words = ARENA.get_value(position / BANK_WORDS, &0)?;
        // SAFETY: a bank is nothing but its words.
        Some(unsafe { &*core::ptr::from_ref(words).cast() })
    }
}

impl Words for Bank {
    #[inline(always)]
    fn word(&self, position: u32) -> u64 {
        self.0[opaque(position.into()) as usize % BANK_WORDS as usize]
    }
}

/// The position of the space published for this incarnation of `pid`, and its bank.
#[inline(always)]
pub fn find(pid: u32, incarnation: u64) -> Option<(u32, &'static Bank)> {
    let set = PROCESSES.get(arena::process_set(pid))?;
    let (_, position) = set.iter().map(|slot| arena::split(*slot)).find(|slot| slot.0 == pid)?;
    let bank = Arena.bank(position)?;
    (bank.word(position) == incarnation).then_some((position, bank))
}

/// Runs when `mmap` has chosen an address. If published code was there, it has been unmapped, and
/// its rules must not meet whatever comes next: the process spills until it is published again.
#[raw_tracepoint(tracepoint = "vm_unmapped_area")]
fn on_unmapped_area(context: RawTracePointContext) -> u32 {
    let task = Current::get();
    // Most calls come from programs that are just starting, and this is the cheapest way to be rid of them.
    if PROCESSES.get(PROCESS_SETS as u32 - 1).is_some_and(|it| task.start_ns() > it[0]) {
        return 0;
    }
    let pid = task.pid();
    if !is_target(pid) {
        return 0;
    }
    let Some((space, bank)) = find(pid, task.incarnation()) else { return 0 };
    // A failure has an error number for its address, which overlaps no code.
    let start: u64 = context.arg(0);
    let request: u64 = context.arg(1);
    let length: u64 = read_kernel(request + u64::from(setting!(layout.unmapped_area_length)));
    let end = start.saturating_add(length);
    if arena::find_range(bank, space, start, end.wrapping_sub(1)).is_none() {
        return 0;
    }
    let head = Head { kind: Kind::VACANCY, time_ns: now_ns() };
    let vacancy = Vacancy { head, pid: pid.into(), start, end };
    send(&vacancy, size_of::<Vacancy>() as u64, Urgency::Later);
    withdraw(pid);
    0
}

#[inline(always)]
fn withdraw(pid: u32) {
    let Some(set) = PROCESSES.get_ptr_mut(arena::process_set(pid)) else { return };
    // SAFETY: a map value. Clearing a slot that the recorder has just refilled costs one spill.
    for slot in unsafe { &mut *set } {
        if arena::split(*slot).0 == pid {
            *slot = 0;
        }
    }
}
