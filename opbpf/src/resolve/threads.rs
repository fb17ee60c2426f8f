//! Keeps a storm of threads from making the profile grow with each of them.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Tally;
use crate::units::Pid;

const MAX_THREADS_IN_A_SLICE: usize = 1000;

/// Takes the ids from the threads with the fewest samples, which leaves them together by name.
pub fn fold_small_threads(tallies: &mut [Tally]) {
    let mut samples: HashMap<Pid, u64> = HashMap::default();
    for run in tallies.chunk_by(|a, b| a.thread.tid == b.thread.tid) {
        if let Some(tid) = run[0].thread.tid {
            *samples.entry(tid).or_default() += run.iter().map(|tally| tally.count).sum::<u64>();
        }
    }
    if samples.len() <= MAX_THREADS_IN_A_SLICE {
        return;
    }
    let mut threads: Vec<(Pid, u64)> = samples.into_iter().collect();
    threads.sort_unstable_by_key(|(tid, samples)| (Reverse(*samples), *tid));
    let kept: HashSet<Pid> =
        threads[..MAX_THREADS_IN_A_SLICE].iter().map(|(tid, _)| *tid).collect();
    for tally in tallies {
        if tally.thread.tid.is_some_and(|tid| !kept.contains(&tid)) {
            Arc::make_mut(&mut tally.thread).tid = None;
        }
    }
}
