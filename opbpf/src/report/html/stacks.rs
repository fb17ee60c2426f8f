//! The distinct stacks of a view, without their addresses. They are sorted, so that each needs only
//! the frames in which it differs from the one before.

use foldhash::HashMap;

use super::Numbers;
use super::kind::Kind;
use crate::report::View;
use crate::report::view::Distinct;

/// Room for a [`Kind`] below a label's number.
const KIND_BITS: u32 = 3;

pub struct Stacks {
    /// The page's number for each of the profile's stacks that has passed the filters.
    pub numbers: HashMap<u32, u32>,
    /// For each frame, its label and kind. For each stack, its depth, and how many frames it shares
    /// with the one before. Then the frames that are not shared, from the root to the leaf.
    pub columns: [Numbers; 4],
}

impl Stacks {
    pub fn of(view: &View<'_>) -> Self {
        let paths = view.columns.iter().flat_map(|column| &column.paths);
        let mut wanted: Vec<u32> = paths.map(|path| path.stack).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let mut frames = Frames { view, distinct: Distinct::new(), known: HashMap::default() };
        // Many of the profile's stacks differ only in their addresses.
        let mut alike: HashMap<Vec<u32>, Vec<u32>> = HashMap::default();
        let mut buffer = Vec::new();
        for stack in wanted {
            frames.of_stack(stack, &mut buffer);
            match alike.get_mut(&buffer) {
                Some(stacks) => stacks.push(stack),
                None => drop(alike.insert(buffer.clone(), vec![stack])),
            }
        }
        let mut stacks: Vec<(Vec<u32>, Vec<u32>)> = alike.into_iter().collect();
        stacks.sort_unstable();

        let [mut table, mut depths, mut shared, mut own] = <[Numbers; 4]>::default();
        for (label, kind) in frames.distinct.values {
            table.push(label << KIND_BITS | kind as u32);
        }
        let mut numbers = HashMap::default();
        let mut previous: &[u32] = &[];
        for (number, (frames, alike)) in (0..).zip(&stacks) {
            let common = frames.iter().zip(previous).take_while(|(a, b)| a == b).count();
            depths.push(frames.len() as u64);
            shared.push(common as u64);
            frames[common..].iter().for_each(|frame| own.push(*frame));
            numbers.extend(alike.iter().map(|stack| (*stack, number)));
            previous = frames;
        }
        Self { numbers, columns: [table, depths, shared, own] }
    }
}

/// Numbers the page's frames, each of which is a label and a kind.
struct Frames<'a> {
    view: &'a View<'a>,
    distinct: Distinct<(u32, Kind)>,
    /// Those that a frame of the profile stands for, innermost first.
    known: HashMap<u32, Vec<u32>>,
}

impl Frames<'_> {
    /// Fills `frames` with those of `stack`, from its root to its leaf.
    fn of_stack(&mut self, stack: u32, frames: &mut Vec<u32>) {
        let view = self.view;
        frames.clear();
        for frame in view.profile.frames_of(stack) {
            frames.extend_from_slice(self.known.entry(frame).or_insert_with(|| {
                let labels = view.labels_of_frame(frame);
                let holder = Kind::of(view.profile.frame(frame));
                let kinds = std::iter::repeat_n(Kind::Inlined, labels.len() - 1).chain([holder]);
                labels.iter().copied().zip(kinds).map(|it| self.distinct.number(it)).collect()
            }));
        }
        if !view.options.has_symbols() {
            frames.dedup_by_key(|frame| self.distinct.values[*frame as usize].0);
        }
        frames.reverse();
    }
}
