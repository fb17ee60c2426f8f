//! Keeps a storm of threads from making the profile grow with each of them.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::Tally;
use crate::units::Pid;

const MAX_THREADS_IN_A_SLICE: usize = 1000;

/// Takes the ids from the threads with the fewest samples, which leaves them together by name.
pub fn fold_small_threads(tallies: &mut [Tally]) {
    let mut samples: HashMap<Pid, u64> = HashMap::default();
    for tally in &*tallies {
        if let Some(tid) = tally.thread.tid {
            *samples.entry(tid).or_default() += tally.count;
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
        tally.thread.tid.take_if(|tid| !kept.contains(tid));
    }
}
