//! Numbers the paths of a tree, such as stacks, each by its parent and its last step.
//!
//! A new stack mostly brings a run of new paths, each the first child of the one before. Those lie side
//! by side and are found without hashing, which would miss the CPU's caches once for each.

use foldhash::HashMap;

use crate::preload::preload;

/// The root is path 0, and the others follow in the order in which they are added.
#[derive(Default)]
pub struct Tree {
    /// How many were added before those in `paths`.
    forgotten: u32,
    /// The parent and the step of each.
    paths: Vec<(u32, u32)>,
    /// Those that do not come right after their parents.
    branches: HashMap<(u32, u32), u32>,
}

impl Tree {
    /// The path that leads from `parent` by `step`, and whether it is new.
    pub fn child(&mut self, parent: u32, step: u32) -> (u32, bool) {
        let next = self.forgotten + self.paths.len() as u32 + 1;
        let follower =
            parent.checked_sub(self.forgotten).and_then(|index| self.paths.get(index as usize));
        let number = if parent + 1 == next || follower == Some(&(parent, step)) {
            parent + 1
        } else {
            *self.branches.entry((parent, step)).or_insert(next)
        };
        self.paths.extend((number == next).then_some((parent, step)));
        (number, number == next)
    }

    pub fn preload(&self, lookups: usize) {
        preload(self.paths.iter().map(|path| path.0), lookups);
        preload(self.branches.values().copied(), lookups);
    }

    /// Keeps its memory bounded. A path that returns after it has been forgotten is new again.
    pub fn forget_beyond(&mut self, branches: usize) {
        if self.branches.len() >= branches || self.paths.len() >= 2 * branches {
            self.forgotten += self.paths.len() as u32;
            self.paths.clear();
            self.branches.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_stands_for_one_path_and_a_path_has_one_number_until_it_is_forgotten() {
        for (seed, limit) in (0..200).zip([usize::MAX / 2, 5, 40].into_iter().cycle()) {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut tree, mut added) = (Tree::default(), Vec::new());
            let mut parent = 0;
            for _ in 0..300 {
                tree.forget_beyond(limit);
                let (step, remembered) = (random.u32(..3), tree.forgotten as usize);
                let (number, is_new) = tree.child(parent, step);
                assert_eq!(is_new, !added[remembered..].contains(&(parent, step)), "seed {seed}");
                added.extend(is_new.then_some((parent, step)));
                assert_eq!(added[number as usize - 1], (parent, step), "seed {seed}");
                parent = if random.bool() { number } else { random.u32(..=added.len() as u32) };
            }
        }
    }
}
