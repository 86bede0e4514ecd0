//! Tracking connections, on which a server sends an invalidation for every key that changes under the cached prefixes.
//!
//! All workers of a master share one tracking connection for each `Tracker`. The first worker that needs the connection
//! starts a thread. That thread connects, turns on `CLIENT TRACKING` in broadcast mode, and then listens. So no
//! password passes between workers, and a call waits at most 100 ms for the connect.
//!
//! When the connection is lost, its thread ends, and the tracker's entries are no longer served. The next read that
//! misses, in any worker, starts another thread. A timer in shared memory lets only one worker try at a time.
//!
//! The entries outlast two other changes. A client with a new prefix *widens* the connection: its thread opens one that
//! has all the prefixes, and then takes the old listener's place. And a worker that ends *parks* its connection for the
//! next reader to take over. `memory/tracker/connection.rs` says why neither misses an invalidation.
//!
//! | File | Contents |
//! | --- | --- |
//! | `mod.rs` | Starts the thread, connects, and logs failures |
//! | `handshake.rs` | The first commands on the connection |
//! | `listener.rs` | The thread's main loop: invalidations and heartbeats |
//! | `login.rs` | Logs in again with a newer password |
//! | `parking.rs` | Passes the connection from a worker that ends to another |
//! | `socket.rs` | The buffered socket, and waiting on it |

mod handshake;
mod listener;
mod login;
mod parking;
mod socket;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use redis::Parser;
use xxhash_rust::xxh3::xxh3_64;

use handshake::OpenError;
use listener::{Listener, TrackingConnection};
use login::TrackingLogin;
pub use parking::PARKED_INFO_SIZE;
use socket::TrackingSocket;

use super::memory::{Coverage, Tracker, UncachedReason, folded_union};
use crate::config::Server;
use crate::net::connection::Connection;
use crate::net::{Cause, ExchangeOptions, Owner, ServerBatch, exchange};
use crate::runtime;
use crate::system::{Instant, background};

/// The time limit for the connect and the handshake together.
const OPEN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long one call waits, in total, for the tracking connections that it has begun to open. A connection to a nearby
/// server opens in this time, so even the very first read can be cached.
const MAX_WAIT_PER_CALL: Duration = Duration::from_millis(100);
const RETRY_DELAY_IF_UNREACHABLE: Duration = Duration::from_secs(1);
const RETRY_DELAY_IF_REFUSED: Duration = Duration::from_secs(5);
/// Short, because another client of the same user may have the right password.
const RETRY_DELAY_IF_PASSWORD_REFUSED: Duration = Duration::from_millis(50);
/// How long a wider connection waits for the old listener to catch up. After that, the entries are dropped.
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(500);
/// The pause of a thread that waits for a change in shared memory.
pub const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// Why a worker starts a listener thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StartReason {
    /// There is no healthy connection.
    Connect,
    /// The connection lacks a prefix.
    Widen,
    /// The connection is parked.
    TakeOver,
}

/// All that a thread needs to open a tracking connection.
pub struct TrackingConnector {
    pub tracker: Tracker,
    pub server: Arc<Server>,
    pub prefixes: Vec<Vec<u8>>,
    /// The option `heartbeat`.
    pub max_heartbeat_age: Duration,
    pub connect_timeout: Duration,
    /// False for TLS, if `redis_shard.shared_tls` keeps the keys in their process.
    pub may_be_parked: bool,
    pub start_reason: StartReason,
}

impl TrackingConnector {
    /// Starts the listener thread, and waits briefly for the connection to open. `waited` is the total of the call's
    /// waits so far, and this wait is added to it.
    #[cold]
    pub fn spawn_and_wait(self, waited: &mut Duration) {
        let started = Instant::now();
        let tracker = self.tracker.clone();
        let server = Arc::clone(&self.server);
        let tracker_to_wake = tracker.clone();
        // Nothing is sent on this channel. The thread drops the sender to end the wait.
        let (done_sender, done_receiver) = mpsc::channel::<()>();
        tracker.set_next_connect(started + OPEN_TIMEOUT);
        let work = move || self.open_and_listen(done_sender);
        let wake = move || tracker_to_wake.wake_listener();
        if let Err(cause) = background::spawn("redis_shard", work, wake) {
            let detail = format!("no thread could be started: {cause}");
            return warn_uncached(&tracker, &server, UncachedReason::Unreachable, &detail);
        }
        let _ = done_receiver.recv_timeout(MAX_WAIT_PER_CALL.saturating_sub(*waited));
        *waited += started.elapsed();
        runtime::log_deferred_warnings();
    }

    /// Runs the listener thread. Drops `done_sender` once the connection is open, or has failed to open.
    fn open_and_listen(self, done_sender: mpsc::Sender<()>) {
        let mut parser = Parser::new();
        let takes_over = self.start_reason == StartReason::TakeOver;
        let taken_over = if takes_over { self.take_over() } else { None };
        if takes_over && taken_over.is_none() {
            self.tracker.end_takeover();
        }
        match taken_over.map_or_else(|| self.open(&mut parser), Ok) {
            Ok(listener) => {
                drop(done_sender);
                listener.run(parser);
            }
            // This process is ending, so another worker may try at once.
            Err(_) if background::must_stop() => self.tracker.set_next_connect(Instant::now()),
            Err(OpenError { reason, detail }) => {
                let delay = match reason {
                    UncachedReason::Refused => RETRY_DELAY_IF_REFUSED,
                    UncachedReason::PasswordRefused => RETRY_DELAY_IF_PASSWORD_REFUSED,
                    _ => RETRY_DELAY_IF_UNREACHABLE,
                };
                self.tracker.set_next_connect(Instant::now() + delay);
                warn_uncached(&self.tracker, &self.server, reason, &detail);
            }
        }
    }

    /// Returns `None` if the parked connection is gone.
    fn take_over(&self) -> Option<Listener> {
        let (stream, state) = parking::take(&self.tracker)?;
        let connection = TrackingConnection {
            socket: TrackingSocket::new(stream, self.tracker.wakeup_fd()).ok()?,
            opened_at: Instant::from_bits(state.opened_at),
            watched: state.watched,
            login: TrackingLogin::new(self.server.credentials.clone(), state.password),
            may_be_parked: true,
        };
        self.tracker.resume_epoch(Instant::now());
        let registration = self.tracker.listener().hold();
        Some(Listener::new(self.tracker.clone(), connection, registration, self.max_heartbeat_age).after_takeover())
    }

    /// Opens a connection for this client's prefixes, and for those of the connection before.
    fn open(&self, parser: &mut Parser) -> Result<Listener, OpenError> {
        let tracker = &self.tracker;
        let deadline = Instant::now() + OPEN_TIMEOUT;
        let (connection, run_id) = self.connect(deadline)?;
        let login = TrackingLogin::new(self.server.credentials.clone(), connection.last_login.password);
        let stream = connection.into_stream();
        let is_portable = stream.is_portable();
        let mut socket = TrackingSocket::new(stream, tracker.wakeup_fd()).map_err(OpenError::unreachable)?;
        let previous = tracker.coverage();
        let prefixes = folded_union(previous.as_ref().map_or(&[], |previous| &previous.prefixes), &self.prefixes);
        let handshake = handshake::perform(&mut socket, parser, &prefixes, deadline)?;
        let watched = handshake.watched;
        let server_state = xxh3_64(bytemuck::bytes_of(&[run_id, watched.role, watched.watched_fields]));
        let coverage = Coverage { opened_at: Instant::now(), server_state, prefixes };

        let continued = previous.filter(|previous| self.can_continue(previous, &coverage));
        // The password comes first, so that the last listener's password proves nothing for this connection.
        tracker.set_listener_password(&login.password);
        // The futex changes hands before the old listener is told to end, so that readers see no gap.
        let early_registration = continued.is_some().then(|| tracker.listener().hold());
        if !continued.is_some_and(|previous| tracker.continue_epoch(&previous, &coverage)) {
            tracker.begin_epoch(run_id, handshake.features, &coverage);
        }
        tracker.confirm_heartbeat(handshake.sent_at);
        let registration = early_registration.unwrap_or_else(|| tracker.listener().hold());
        // The old listener, if there is one, then closes its connection.
        tracker.wake_listener();

        let may_be_parked = self.may_be_parked && is_portable && handshake.may_go_unread;
        let connection = TrackingConnection { socket, opened_at: coverage.opened_at, watched, login, may_be_parked };
        Ok(Listener::new(tracker.clone(), connection, registration, self.max_heartbeat_age))
    }

    /// Waits until the listener of `previous` has applied every invalidation that the new connection is too late for.
    /// Returns false if it does not, or if the server has changed.
    fn can_continue(&self, previous: &Coverage, coverage: &Coverage) -> bool {
        if self.start_reason != StartReason::Widen || previous.server_state != coverage.server_state {
            return false;
        }
        let is_worth_waiting = || {
            let is_listening = self.tracker.listener().is_alive() && self.tracker.opened_at() == previous.opened_at;
            is_listening && coverage.opened_at.elapsed() < CATCH_UP_TIMEOUT && !background::must_stop()
        };
        while is_worth_waiting() {
            if self.tracker.has_caught_up_to(coverage.opened_at) {
                return true;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        false
    }

    /// Connects and logs in as any call does, by sending an empty batch. Then takes the connection out of the pool.
    /// Returns the connection, and the run id that identifies the redis-server process.
    fn connect(&self, deadline: Instant) -> Result<(Box<Connection>, u64), OpenError> {
        let owner = Owner::new(Some(false));
        let mut batch = ServerBatch::new(Arc::clone(&self.server), self.connect_timeout);
        batch.needs_run_id = true;
        batch.will_pass_connection_on = self.may_be_parked;
        exchange(std::slice::from_mut(&mut batch), ExchangeOptions::new(&owner, deadline));
        match (&batch.failure, owner.check_out(&batch, Instant::now())) {
            (None, Some((_, connection))) => Ok((connection, batch.round_trip.run_id)),
            (Some(failure), _) if failure.cause == Cause::LoginRefused && self.server.credentials.is_some() => {
                Err(OpenError { reason: UncachedReason::PasswordRefused, detail: failure.detail().to_owned() })
            }
            (Some(failure), _) if matches!(failure.cause, Cause::LoginRefused | Cause::Misconfigured) => {
                Err(OpenError { reason: UncachedReason::Refused, detail: failure.detail().to_owned() })
            }
            (failure, _) => Err(OpenError::unreachable(format!(
                "its link did not open, as happens behind a proxy ({})",
                failure.as_ref().map_or("it was closed", |failure| failure.detail())
            ))),
        }
    }
}

/// Logs why the server's reads are not cached, unless a worker has logged that reason since the tracking connection
/// last opened.
pub fn warn_uncached(tracker: &Tracker, server: &Server, reason: UncachedReason, detail: &str) {
    if tracker.should_log(reason) {
        runtime::warn(&format!("reads from {} are not cached: {}", server.host, detail.replace(char::is_control, " ")));
    }
}
