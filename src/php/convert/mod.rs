//! Between PHP's values and the core's.

pub mod arguments;
pub mod packing;
pub mod reply;
