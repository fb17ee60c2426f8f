//! End-to-end tests: the real binary records real programs with real BPF, and its reports are
//! judged against what those programs measured of themselves. They need root, and
//! `cargo xtask test` installs the rest.

mod support;

mod accounting;
mod address_spaces;
mod agent;
mod annotate;
mod arm64;
mod control;
mod counting;
mod counting_functions;
mod debug_data;
mod diff;
mod disk_cache;
mod errors;
mod events;
mod exports;
mod faults;
mod hotspot;
mod jit_files;
mod jmh;
mod kernels;
mod off_cpu;
mod opagent;
mod oprofile_recording;
mod oprofile_reports;
mod page;
mod perf_engine;
mod reports;
mod several_events;
mod shipping;
mod short_lives;
mod symbols;
mod targets;
mod top;
mod untrusted;
mod unwinding;
