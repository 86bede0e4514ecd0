//! All I/O. `exchange` is the only door to the network, and calls no PHP code while it holds a socket.

mod connection;
mod dial;
mod exchange;
#[allow(unsafe_code)]
pub mod fork;
pub mod pool;
mod server_batch;
mod stream;
mod tls;
mod tls_context;

pub use exchange::{ExchangeOptions, exchange};
pub use pool::{Owner, Pin};
pub use server_batch::{Cause, Claim, Failure, ServerBatch};
