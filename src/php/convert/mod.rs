//! Between PHP's values and the core's.

pub mod arguments;
pub mod reply;
pub mod serializer;
