//! Spends its time in a trait method of a generic type.

use std::hint::black_box;
use std::time::{Duration, Instant};

trait Area {
    fn area(&self) -> u64;
}

struct Mesh<T>(T);

impl<T: Copy + Into<u64>> Area for Mesh<T> {
    #[inline(never)]
    fn area(&self) -> u64 {
        (0..self.0.into()).map(black_box).sum()
    }
}

fn main() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(300) {
        black_box(black_box(Mesh(1_000_000_u32)).area());
    }
}
