//! Brings a table back into the CPU's caches before a slice is looked up in it. A second has passed
//! since the last, and to miss its lines one by one takes several times as long as to read them all.

/// A larger table has more lines than the lookups would miss.
const ITEMS_PER_LOOKUP: usize = 12;

/// `words` has a word of each item.
pub fn preload(words: impl ExactSizeIterator<Item = u32>, lookups: usize) {
    if words.len() <= ITEMS_PER_LOOKUP * lookups {
        std::hint::black_box(words.fold(0, |all, word| all ^ word));
    }
}
