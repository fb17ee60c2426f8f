//! Makes the listing of a compiled method once it proves hot. Its code is copied at its first
//! sample as well, since its JVM may be gone by the end of the slice.

use std::ops::Range;

use foldhash::HashMap;

use super::Vm;
use super::bodies::Bodies;
use super::compiled::{Compiled, Fields};
use super::methods::Methods;
use crate::image::Machine;
use crate::jit::Handover;
use crate::listing::{self, Hotness, Listing, Places};

/// A longer method is copied only when it is hot.
const MAX_EARLY_BYTES: u64 = 32 << 10;

/// The instructions of one compiled method, without its stubs.
#[derive(Default)]
pub struct Instructions {
    /// Empty if they are not to be copied, or no longer.
    addresses: Range<u64>,
    pub early_copy: Option<Vec<u8>>,
    /// By event.
    samples: Vec<u64>,
    pub handover: Handover,
}

impl Instructions {
    /// The caller must then check that the method is still there.
    pub fn read(vm: &Vm, addresses: Range<u64>, heap: Range<u64>) -> Self {
        let length = addresses.end.saturating_sub(addresses.start);
        let is_code = heap.start <= addresses.start && addresses.end <= heap.end;
        if !vm.may_copy_code || !is_code || length > listing::MAX_BYTES {
            return Self::default();
        }
        let copy = (length <= MAX_EARLY_BYTES).then(|| vm.memory.bytes(addresses.start, length));
        Self { addresses, early_copy: copy.flatten(), ..Self::default() }
    }
}

/// Returns the new sum.
fn add(by_event: &mut Vec<u64>, event: usize, samples: u64) -> u64 {
    by_event.resize(by_event.len().max(event + 1), 0);
    by_event[event] += samples;
    by_event[event]
}

impl Bodies {
    /// Notes samples whose leaf is in the method that has `compile_id`.
    pub fn count(&mut self, vm: &Vm, methods: &mut Methods, id: u32, event: usize, samples: u64) {
        let total = add(&mut self.samples, event, samples);
        let Some(compiled) = self.cache.get(&id) else { return };
        let instructions = &mut compiled.instructions;
        if instructions.addresses.is_empty()
            || !Hotness::GENERATED.is_reached(add(&mut instructions.samples, event, samples), total)
        {
            return;
        }
        let Range { start, end } = std::mem::take(&mut instructions.addresses);
        let (early_copy, handover) =
            (instructions.early_copy.take(), instructions.handover.clone());
        let Some(machine) = Machine::from_name(std::env::consts::ARCH) else { return };
        methods.renew();
        let places = compiled.all_places(vm, methods, &self.fields);
        // Calls are patched as they are resolved, so their targets are named only in a fresh copy.
        let mut fresh =
            vm.memory.bytes(start, end - start).map(|it| Listing::new(machine, start, it));
        if let Some(listing) = &mut fresh {
            listing.name_targets(|target| self.name_at(vm, methods, target));
        }
        let is_alive = self.cache.get(&id).is_some_and(|it| it.is_alive(vm, &self.fields));
        let early = || early_copy.map(|bytes| Listing::new(machine, start, bytes));
        if let Some(listing) = fresh.filter(|_| is_alive).or_else(early) {
            handover.put(Listing { places: places.into_iter().collect(), ..listing });
        }
    }
}

impl Compiled {
    /// Each with the first address for which it holds.
    fn all_places(
        &mut self,
        vm: &Vm,
        methods: &mut Methods,
        fields: &Fields,
    ) -> Vec<(u64, Places)> {
        let mut by_scope: HashMap<u32, Places> = HashMap::default();
        let (mut all, mut start) = (Vec::new(), self.frame_complete);
        // A record describes the code that ends at it.
        for (end, scope) in self.positions.clone() {
            if u64::from(end) > start {
                let places = by_scope.entry(scope).or_insert_with(|| {
                    self.scope_places(vm, methods, fields, scope).unwrap_or_default().into()
                });
                all.push((self.code.wrapping_add(start), places.clone()));
                start = end.into();
            }
        }
        all.push((self.code.wrapping_add(start), Places::default()));
        all
    }
}
