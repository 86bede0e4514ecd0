//! Passes a tracking connection from a worker that ends to the next worker that reads through it.
//!
//! The connection is *parked* in a queue in the kernel, which all workers have inherited. Invalidations wait in its
//! socket meanwhile. One queue serves all trackers, so a worker takes connections out and puts them back until it has
//! its own.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::handshake::WatchedState;
use crate::cache::memory::Tracker;
use crate::net::stream::Stream;
use crate::net::tls::record::SessionKeys;
use crate::system::sha256::Digest;
use crate::system::{Instant, background};

pub const PARKED_INFO_SIZE: usize = size_of::<ParkedInfo>();
/// A connection that has been parked for longer is closed, since a firewall may have dropped it in silence.
const LONGEST_PARKED: Duration = Duration::from_secs(120);
/// How long a worker looks for its connection, which another worker may have taken out for a moment.
const SEARCH_TIMEOUT: Duration = Duration::from_millis(15);

/// What a listener needs to go on with a connection.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ConnectionState {
    /// The `Coverage::opened_at` that identifies the connection.
    pub opened_at: u64,
    pub watched: WatchedState,
    /// The password of the last AUTH.
    pub password: Digest,
}

/// The bytes that are queued with a connection.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ParkedInfo {
    /// The `Tracker::index`.
    tracker: u64,
    parked_at: u64,
    state: ConnectionState,
    tls_keys: SessionKeys,
}

/// Parks the connection. No reply may be pending, and the caller must not use the stream again.
pub fn park(tracker: &Tracker, stream: &Stream, state: ConnectionState) -> io::Result<()> {
    let tls_keys = stream.tls_keys().ok_or(io::ErrorKind::Unsupported)?;
    let info = ParkedInfo { tracker: tracker.index().into(), parked_at: Instant::now().to_bits(), state, tls_keys };
    tracker.cache().parked_connections.push(stream.as_fd(), &bytemuck::cast(info))?;
    tracker.mark_parked();
    Ok(())
}

/// Returns the tracker's latest connection, if it is parked.
pub fn take(tracker: &Tracker) -> Option<(Stream, ConnectionState)> {
    let queue = &tracker.cache().parked_connections;
    let gives_up_at = Instant::now() + SEARCH_TIMEOUT;
    while Instant::now() < gives_up_at {
        // A child that is forked now would keep the socket open.
        let delays_forks = background::delay_forks();
        if let Some((socket, bytes)) = queue.pop() {
            let info: ParkedInfo = bytemuck::cast(bytes);
            let is_own = info.tracker == u64::from(tracker.index());
            let is_too_old = Instant::from_bits(info.parked_at).elapsed() > LONGEST_PARKED;
            if is_own && info.state.opened_at == tracker.opened_at().to_bits() {
                return (!is_too_old).then(|| (Stream::from_connected(socket, info.tls_keys), info.state));
            }
            if !is_own && !is_too_old {
                // If this fails, that tracker connects afresh.
                let _ = queue.push(socket.as_fd(), &bytes);
            }
        }
        drop(delays_forks);
        std::thread::yield_now();
    }
    None
}
