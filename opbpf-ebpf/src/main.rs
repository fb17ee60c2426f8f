//! The kernel's half of opbpf: a sampler that perf events run on every CPU, and two tracepoints
//! that keep its picture of the targets true between two visits of the recorder.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod areas;
mod count;
mod kernel;
mod kin;
mod lookup;
mod maps;
mod news;
mod notes;
mod off_cpu;
mod primitives;
mod rules;
mod runtime;
mod sampler;
mod spaces;
mod spill;
mod targets;
mod task;
mod trail;
mod walk;
mod window;
mod young;
