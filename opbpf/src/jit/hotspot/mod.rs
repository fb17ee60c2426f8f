//! Reads a HotSpot JVM from outside, through the tables in which it describes its own structures.
//! It only reads. The names of methods exist only while their code and their classes do, so each
//! frame is named soon after the kernel reports it, and kept.

mod bodies;
mod cache;
mod collections;
mod compiled;
mod compressed;
#[cfg(any(test, fuzzing))]
mod fake;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod interpreter;
mod layout;
mod listing;
mod methods;
mod search;
mod snapshot;
mod structs;
#[cfg(test)]
mod tests;
mod threads;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use opbpf_common::unwind::hotspot::{JavaFrame, Jvm};

use self::bodies::Bodies;
use self::cache::Cache;
use self::collections::Collections;
use self::methods::Methods;
pub use self::search::{Search, is_jvm};
use self::threads::Threads;
use super::{Body, Frame};
use crate::target::Memory;
use crate::units::{Address, Pid, ThreadName, Time};

pub(super) const RUNTIME: &str = "HotSpot";
const MAX_UNNAMED: usize = 1 << 16;

const COARSE_INLINING: &str = "inlined Java methods and their lines are approximate, since the JVM \
    records them only at safepoints. For exact ones, add -XX:+UnlockDiagnosticVMOptions \
    -XX:+DebugNonSafepoints";

/// A running JVM.
pub struct Hotspot {
    pub collections: Collections,
    vm: Vm,
    methods: Methods,
    bodies: Bodies,
    /// `None` if this JVM's threads cannot be read.
    threads: Option<Threads>,
    /// By their words.
    frames: Cache<u64, Arc<Frame>>,
    /// The words of frames that wait for their names, each with the word after it.
    unnamed: VecDeque<[u64; 2]>,
    /// The next stack mostly has the same outer frames.
    last_learned: Vec<u64>,
    records_all_inlining: bool,
}

/// What every reader needs.
struct Vm {
    memory: Arc<Memory>,
    layout: Jvm,
    /// The JDK's feature release, such as 17.
    version: u32,
    may_copy_code: bool,
}

impl Hotspot {
    /// Has [`Self::read_names`] name the Java frames among `words`.
    pub fn learn(&mut self, words: &[u64]) {
        let pairs = words.iter().rev().zip(self.last_learned.iter().rev());
        let shared = pairs.take_while(|(now, before)| now == before).count();
        for (index, word) in words[..words.len() - shared].iter().enumerate() {
            let is_frame =
                !matches!(JavaFrame::decode(*word), None | Some(JavaFrame::Method { .. }));
            if is_frame && self.frames.get(word).is_none() {
                self.unnamed.push_back([*word, words.get(index + 1).copied().unwrap_or(0)]);
            }
        }
        // A sighting has two words, and is no stack.
        if words.len() > 2 {
            words.clone_into(&mut self.last_learned);
        }
        if self.unnamed.len() > MAX_UNNAMED {
            self.read_names(Duration::MAX);
        }
    }

    /// Goes on for about so long. Returns whether any are left.
    pub fn read_names(&mut self, patience: Duration) -> bool {
        let deadline = Time::now().plus(patience);
        self.methods.renew();
        while let Some([word, next]) = self.unnamed.pop_front() {
            if self.frames.get(&word).is_none() {
                self.read_frame(word, next);
                if Time::now() >= deadline {
                    break;
                }
            }
        }
        !self.unnamed.is_empty()
    }

    /// `None` if its code or its class was gone before it could be read.
    pub fn frame(&mut self, word: u64) -> Option<Arc<Frame>> {
        self.frames.get(&word).cloned().or_else(|| {
            self.methods.renew();
            self.read_frame(word, 0)
        })
    }

    fn read_frame(&mut self, word: u64, next: u64) -> Option<Arc<Frame>> {
        let frame = Arc::new(match JavaFrame::decode(word)? {
            JavaFrame::Code { compile_id, offset } => {
                let address = self.vm.layout.code_cache.wrapping_add(offset.into());
                self.bodies.frame(&self.vm, &mut self.methods, compile_id, address)?
            }
            JavaFrame::Interpreted { method, bytecode_index } => {
                let address = match JavaFrame::decode(next) {
                    Some(JavaFrame::Method { address }) => address,
                    _ => 0,
                };
                let method = self.methods.with_digest(&self.vm, method, address)?;
                Frame {
                    address: Address(0),
                    body: Body { runtime: RUNTIME, tier: "interpreted", number: 0 },
                    places: vec![method.place(bytecode_index)],
                    handover: None,
                }
            }
            JavaFrame::Method { .. } => return None,
        });
        self.frames.insert(word, frame.clone(), size_of::<Frame>() + size_of_val(&*frame.places));
        Some(frame)
    }

    /// Notes samples whose leaf is `word`, so that hot code can be listed while it exists.
    pub fn count(&mut self, word: u64, event: usize, samples: u64) {
        if let Some(JavaFrame::Code { compile_id, .. }) = JavaFrame::decode(word) {
            self.bodies.count(&self.vm, &mut self.methods, compile_id, event, samples);
        }
    }

    /// The Java name of the thread that the kernel knows by `tid` and `name`.
    pub fn thread_name(&mut self, tid: Pid, name: ThreadName) -> Option<Arc<str>> {
        self.threads.as_mut()?.name(&self.vm, tid, name)
    }

    pub(super) fn cached_bytes(&self) -> usize {
        self.frames.recent_bytes()
            + self.methods.cache.recent_bytes()
            + self.bodies.cache.recent_bytes()
    }

    pub(super) fn end_slice(&mut self, ends_epoch: bool, notes: &mut Vec<String>) {
        if std::mem::take(&mut self.bodies.met_inlining) && !self.records_all_inlining {
            notes.push(COARSE_INLINING.into());
        }
        self.threads.iter_mut().for_each(Threads::end_slice);
        self.methods.end_slice();
        if ends_epoch {
            self.last_learned.clear();
            self.frames.age();
            self.methods.cache.age();
            self.bodies.cache.age();
        }
    }
}
