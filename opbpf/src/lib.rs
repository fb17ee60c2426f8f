//! opbpf, a sampling profiler for Linux. Data flows through the modules in this order:
//!
//! | Module | Job |
//! |---|---|
//! | [`target`] | Finds or starts the processes to record |
//! | [`event`] | Knows what can be sampled and counted |
//! | `sampler` | Loads the BPF program and reads what it counted, or takes plain perf samples |
//! | `image` | Opens the files that targets have mapped |
//! | `spaces` | Remembers what was mapped where, and when |
//! | `unwind` | Gives the kernel unwind tables, and finishes the samples that it could not |
//! | `jit` | Reads JVMs and JIT files, for the rules and the names of generated code |
//! | `resolve` | Turns addresses into places in files |
//! | [`symbols`] | Names those places |
//! | `listing` | Decodes the machine code of a function, and holds its lines |
//! | [`profile`] | The file, and the model that is read from it |
//! | [`annotate`] | Its samples by source line and by instruction |
//! | [`report`] | Views of that model, and of the difference between two |
//! | [`top`] | A live view of it |
//! | [`oprofile`] | OProfile's sessions and layouts |
//!
//! [`record`] drives the stages up to the file, and [`doctor`] checks that they can run. [`agent`]
//! records without end, and exports or rotates the profiles. [`count`] counts events without sampling
//! them.

pub mod agent;
pub mod annotate;
mod budget;
pub mod count;
mod disk_cache;
pub mod doctor;
pub mod event;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod image;
mod jit;
mod listing;
pub mod oprofile;
mod painting;
mod perf;
mod preload;
pub mod profile;
pub mod record;
pub mod report;
mod resolve;
mod sampler;
mod spaces;
pub mod symbols;
pub mod target;
pub mod text;
pub mod top;
mod tree;
mod units;
mod unwind;

pub use self::sampler::{Engine, Limits};
pub use self::units::Pid;
