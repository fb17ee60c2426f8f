//! The hash behind chain ids and cache slots. It costs one multiplication a word, since the
//! sampler pays it for every frame.

/// 2^64 divided by the golden ratio.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Folds `word` into `state`. For a fixed `word` this is a bijection, so two sequences that differ
/// in a single word never collide.
#[inline(always)]
pub const fn mix(state: u64, word: u64) -> u64 {
    let product = (state ^ word).wrapping_mul(MULTIPLIER);
    product ^ (product >> 29)
}

/// Spreads `word` over `1 << bits` slots.
#[inline(always)]
pub const fn slot(word: u64, bits: u32) -> usize {
    (word.wrapping_mul(MULTIPLIER) >> (64 - bits)) as usize
}
