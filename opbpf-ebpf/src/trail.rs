//! The slots of a cache that the last walk has used. The next one wants mostly the same, but by then
//! the target has pushed them out of the CPU's nearest caches. A walk would miss them one after
//! another, as each frame leads to the next. From a list they are missed all at once.

use crate::primitives::opaque;

const GROUPS: usize = 16;
const GROUP_SLOTS: usize = 8;

#[repr(C)]
pub struct Trail {
    length: u64,
    /// Of a longer walk, the outermost.
    slots: [[u16; GROUP_SLOTS]; GROUPS],
}

impl Trail {
    #[inline(always)]
    pub fn add(&mut self, slot: usize) {
        let index = opaque(self.length) as usize % (GROUPS * GROUP_SLOTS);
        self.slots.as_flattened_mut()[index] = slot as u16;
        self.length += 1;
    }

    /// Loads those slots of `cache`, and starts a new list.
    #[inline(always)]
    pub fn preload<T, const SLOTS: usize>(&mut self, cache: &[T; SLOTS]) {
        let length = core::mem::take(&mut self.length) as usize;
        for group in (0..GROUPS).take_while(|group| group * GROUP_SLOTS < length) {
            for slot in &self.slots[opaque(group as u64) as usize % GROUPS] {
                let slot = &raw const cache[usize::from(*slot) % SLOTS];
                // SAFETY: both caches have slots of plain words.
                unsafe { slot.cast::<u8>().read_volatile() };
            }
        }
    }
}
