//! Frames of the HotSpot JVM, found by reading its own structures as the recorder has described
//! them. Compiled code needs no frame pointer, since each code blob records its frame's size.
//!
//! The JVM reuses the addresses of code and of methods, so a frame is reported as a [`JavaFrame`],
//! which says whose address it was at the time of the sample.

mod code;
mod frame;
mod layout;
mod method;

pub(super) use self::code::inspect_code;
pub use self::code::{find_block, noted_step};
pub use self::frame::JavaFrame;
pub use self::layout::{CodeHeap, HEADER_BYTES, Jvm, MAX_HEAPS};
pub use self::method::MethodIdentity;
pub(super) use self::method::{inspect_entry, inspect_interpreted};
