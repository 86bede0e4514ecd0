//! All I/O. `exchange` is the only door to the network, and calls no PHP code while it holds a socket.

mod connection;
mod dial;
mod exchange;
#[allow(unsafe_code)]
pub mod fork;
pub mod host;
mod leg;
pub mod pool;
mod stream;
mod tls;

pub use exchange::{Terms, exchange};
pub use leg::{Cause, Claim, Failure, Leg, MAY_BE_APPLIED};
pub use pool::{Owner, Pin};
