//! Sends the recorder what it lacks to make sense of a new entry. Each thing is sent once in an
//! epoch, and counts as sent only if the ring took it.

use opbpf_common::hash::{self, mix};
use opbpf_common::messages::{Chain, Head, Kind, Sighting};
use opbpf_common::unwind::hotspot::JavaFrame;

use crate::maps::{SENT, Scratch, setting};
use crate::primitives::{self, Urgency, backlog_bytes};

pub const SENT_BITS: u32 = 16;

/// Returns whether the recorder has the sample's chain now.
#[inline(always)]
pub fn send<const WHOLE: bool>(scratch: &mut Scratch) -> bool {
    let has_chain = send_chain(scratch);
    if WHOLE && scratch.sample.jvm != 0 {
        send_sighting(scratch);
    }
    has_chain
}

#[inline(always)]
fn was_sent(id: u64) -> bool {
    // SAFETY: a map value. Other CPUs write it too, whole words at a time.
    SENT.get_ptr(hash::slot(id, SENT_BITS) as u32)
        .is_some_and(|it| unsafe { it.read_volatile() } == id)
}

#[inline(always)]
fn note_sent(id: u64) {
    if let Some(slot) = SENT.get_ptr_mut(hash::slot(id, SENT_BITS) as u32) {
        // SAFETY: as above.
        unsafe { slot.write_volatile(id) };
    }
}

#[inline(always)]
fn send_chain(scratch: &mut Scratch) -> bool {
    let sample = &scratch.sample;
    if was_sent(sample.key.chain) {
        return true;
    }
    let chain = &mut scratch.chain.chain;
    chain.head = Head { kind: Kind::CHAIN, time_ns: sample.time_ns };
    chain.id = sample.key.chain;
    chain.epoch = sample.turn.epoch();
    chain.pid = sample.key.pid.into();
    let bytes = size_of::<Chain>() as u64 + scratch.walker.walk.depth * 8;
    let urgency = if scratch.is_ring_filling != 0 { Urgency::Now } else { Urgency::Later };
    let has_arrived = primitives::send(&scratch.chain, bytes, urgency);
    // Right after a message, this CPU has the ring's positions in its cache.
    scratch.is_ring_filling = (backlog_bytes() > setting!(spill_limit_bytes) / 4).into();
    if has_arrived {
        note_sent(sample.key.chain);
    }
    has_arrived
}

/// A new thread wakes the recorder, and a new method may. A new place in a known method can wait.
#[inline(never)]
fn send_sighting(scratch: &mut Scratch) {
    // Chains have ids from the plain salt, in the same table.
    let (key, salt) = (&scratch.sample.key, !scratch.walker.epoch_salt);
    let java_leaf = JavaFrame::decode(key.leaf).map_or(0, |_| key.leaf);
    let leaf = mix(salt, java_leaf);
    let method = mix(mix(salt, JavaFrame::owner_of(java_leaf)), 1);
    let thread = mix(mix(mix(salt, key.tid.into()), key.name[0]), key.name[1]);
    let urgency = match (was_sent(thread), was_sent(method)) {
        (true, true) if was_sent(leaf) => return,
        (true, false) if scratch.wakes.spend() => Urgency::Now,
        (true, _) => Urgency::Later,
        (false, _) => Urgency::Now,
    };
    let head = Head { kind: Kind::SIGHTING, time_ns: scratch.sample.time_ns };
    let sighting = Sighting { head, key: *key, next_word: scratch.chain.frames[1] };
    if primitives::send(&sighting, size_of::<Sighting>() as u64, urgency) {
        note_sent(leaf);
        note_sent(method);
        note_sent(thread);
    }
}
