//! A value for every point of a line, set one range at a time.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone)]
pub struct Painting<Point, Value> {
    /// Each holds up to the next.
    steps: BTreeMap<Point, Option<Value>>,
}

impl<Point, Value> Default for Painting<Point, Value> {
    fn default() -> Self {
        Self { steps: BTreeMap::new() }
    }
}

impl<Point: Copy + Ord, Value: Copy + PartialEq> Painting<Point, Value> {
    pub fn at(&self, point: Point) -> Option<Value> {
        *self.steps.range(..=point).next_back()?.1
    }

    /// Covers whatever was in `range`. Returns whether that changed anything.
    pub fn paint(&mut self, range: Range<Point>, value: Option<Value>) -> bool {
        if range.is_empty() {
            return false;
        }
        let before = self.steps.range(..range.start).next_back().and_then(|(_, value)| *value);
        let (first, after) = (self.at(range.start), self.at(range.end));
        let covered = self.steps.extract_if(range.start..=range.end, |_, _| true);
        let steps_inside = covered.filter(|(at, _)| range.start < *at && *at < range.end).count();
        if before != value {
            self.steps.insert(range.start, value);
        }
        if after != value {
            self.steps.insert(range.end, after);
        }
        first != value || steps_inside > 0
    }

    /// The ranges that have a value, ascending. Neighbours have different values.
    pub fn ranges(&self) -> impl Iterator<Item = (Range<Point>, Value)> {
        let ends = self.steps.keys().skip(1);
        self.steps
            .iter()
            .zip(ends)
            .filter_map(|((start, value), end)| Some((*start..*end, (*value)?)))
    }

    /// A measure of its memory.
    pub fn steps(&self) -> usize {
        self.steps.len()
    }
}

#[cfg(test)]
mod tests {
    use super::Painting;

    #[test]
    fn it_behaves_as_an_array_would() {
        let mut random = fastrand::Rng::with_seed(8);
        let (mut painting, mut array) = (Painting::default(), [None; 30]);
        for _ in 0..2000 {
            let (start, value) =
                (random.usize(..30), random.choice([None, Some(1), Some(2)]).unwrap());
            let (range, before) = (start..random.usize(start..=30), array);
            array[range.clone()].fill(value);
            assert_eq!(painting.paint(range, value), array != before);
            assert!((0..30).all(|point| painting.at(point) == array[point]));
            let runs = array.chunk_by(|a, b| a == b).filter_map(|run| Some((run.len(), run[0]?)));
            assert!(painting.ranges().map(|(range, value)| (range.len(), value)).eq(runs));
        }
    }
}
