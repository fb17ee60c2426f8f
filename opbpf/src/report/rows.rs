//! The rows of a flat report, in order.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::view::{Group, Label};
use super::{Order, View};
use crate::text::percent;

pub struct Row<'a> {
    pub group: Group<'a>,
    pub label: Label<'a>,
    /// Samples in which it is the leaf.
    pub own: u64,
    /// Samples in which it is anywhere in the stack. Recursion counts once.
    pub total: u64,
}

#[derive(Default)]
struct Sums {
    own: u64,
    total: u64,
    /// The last path that was added to `total`.
    path: Option<usize>,
}

/// The rows that pass the threshold and the limit, and the number of those that do not.
pub fn rows<'a>(view: &View<'a>) -> (Vec<Row<'a>>, usize) {
    let mut sums: HashMap<(u32, u32), Sums> = HashMap::default();
    let mut labels = Vec::new();
    for (index, path) in view.paths.iter().enumerate() {
        view.labels_of(path, &mut labels);
        sums.entry((path.group, labels[0])).or_default().own += path.count;
        for label in &labels {
            let sums = sums.entry((path.group, *label)).or_default();
            if sums.path.replace(index) != Some(index) {
                sums.total += path.count;
            }
        }
    }
    let row = |((group, label), Sums { own, total, .. }): ((u32, u32), Sums)| Row {
        group: view.groups[group as usize],
        label: view.labels[label as usize],
        own,
        total,
    };
    let weight = |row: &Row<'_>| match view.options.order {
        Order::Own => (row.own, row.total),
        Order::Total => (row.total, row.own),
    };
    let mut rows: Vec<Row<'a>> = sums.into_iter().map(row).collect();
    rows.sort_unstable_by_key(|row| (Reverse(weight(row)), row.group, row.label));
    let all = rows.len();
    let threshold = view.options.threshold_percent.unwrap_or(0.0);
    rows.retain(|row| percent(weight(row).0, view.shown) >= threshold);
    rows.truncate(view.options.limit.unwrap_or(usize::MAX));
    let left_out = all - rows.len();
    (rows, left_out)
}
