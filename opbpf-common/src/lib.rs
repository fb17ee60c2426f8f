//! What the sampler in the kernel and the recorder share: the layout of everything that crosses
//! between them, and the one unwinder that both run.
//!
//! This code also compiles to BPF, so it neither panics nor allocates, and its loops have small
//! constant bounds.

#![cfg_attr(not(test), no_std)]

pub mod arena;
pub mod blocks;
pub mod catalog;
pub mod counts;
pub mod hash;
pub mod kin;
pub mod ledger;
pub mod messages;
pub mod orc;
pub mod ration;
pub mod settings;
pub mod unwind;
