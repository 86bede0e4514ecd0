//! Protocols that are made of several commands.

pub mod lock;
pub mod queue;
pub mod rename;
pub mod reshard;
