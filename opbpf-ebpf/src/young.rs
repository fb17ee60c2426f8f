//! Finds the code of a young process that is not published, through the [`opbpf_common::catalog`]. Most processes
//! of a build or a script end young, and to publish each would cost more than all its samples.

use opbpf_common::arena::{self, Banks, CommonCode};
use opbpf_common::catalog::{Listing, SEED_SET};
use opbpf_common::hash::mix;

use crate::areas::{self, Memory, Node, Witness};
use crate::maps::{CATALOG, Scratch};
use crate::primitives::opaque;
use crate::spaces::Arena;
use crate::task::Current;

/// A published process takes less for each sample, and its samples repeat more.
const YOUTH_NS: u64 = 200_000_000;
const RECENT: usize = 4;

#[repr(C)]
pub struct Young {
    /// Tells apart all processes, all states of their mappings, and all fillings of the arena.
    pub stamp: u64,
    /// The same, but for the mappings.
    owner: u64,
    memory: Memory,
    seed: u64,
    found: u64,
    recent: [Code; RECENT],
    node: Node,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Code {
    range: CommonCode,
    rules: [u64; 2],
    /// The last at which it was known to be mapped.
    stamp: u64,
    witness: Witness,
}

/// Returns whether the sample's process can be walked so.
#[inline(always)]
pub fn start_walk(scratch: &mut Scratch) -> bool {
    let (sample, young) = (&scratch.sample, &mut scratch.young);
    if !areas::can_be_read() || sample.time_ns.wrapping_sub(Current::get().start_ns()) > YOUTH_NS {
        return false;
    }
    young.seed = CATALOG.get(SEED_SET).map_or(0, |set| set[0]);
    young.memory = Memory::current();
    let owner = mix(young.seed, sample.incarnation);
    young.stamp = mix(owner, young.memory.version.into());
    if core::mem::replace(&mut young.owner, owner) != owner {
        young.recent.iter_mut().for_each(|code| code.range.bytes = 0);
    }
    scratch.rules.common.bytes = 0;
    young.seed != 0
}

/// Makes the code at the walk's next address the common code of the rule cache, if it has tables.
#[inline(never)]
pub fn follow(scratch: &mut Scratch) {
    let (address, young) = (scratch.walker.walk.cursor.address, &mut scratch.young);
    if let Some(index) = recall(young, address).or_else(|| discover(young, address)) {
        let code = &young.recent[opaque(index) as usize % RECENT];
        scratch.rules.common = code.range;
        scratch.rules.know_common_code(code.rules);
    }
}

/// Returns its place among the recent ones. A young process changes its mappings every few samples,
/// but hardly ever those of its code.
#[inline(always)]
fn recall(young: &mut Young, address: u64) -> Option<u64> {
    let index = young.recent.iter().position(|code| code.range.contains(address))? as u64;
    let code = &mut young.recent[opaque(index) as usize % RECENT];
    if code.stamp != young.stamp && !code.witness.is_unchanged(&young.memory) {
        code.range.bytes = 0;
        return None;
    }
    code.stamp = young.stamp;
    Some(index)
}

/// Likewise.
#[inline(always)]
fn discover(young: &mut Young, address: u64) -> Option<u64> {
    let area = areas::find(&young.memory, address, &mut young.node)?;
    let (set, tag) = area.file.place();
    let (_, position) =
        CATALOG.get(set)?.iter().map(|slot| arena::split(*slot)).find(|slot| slot.0 == tag)?;
    let directory = Listing::directory_of(Arena.bank(position)?, position, area.file);
    if directory == 0 {
        return None;
    }
    young.found += 1;
    young.recent[opaque(young.found) as usize % RECENT] = Code {
        range: CommonCode::new(area.start..area.end, area.base, directory, young.seed),
        rules: [area.base, directory],
        stamp: young.stamp,
        witness: area.witness,
    };
    Some(young.found)
}
