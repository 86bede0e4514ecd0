//! The main loop of a listener thread, which applies invalidations and sends heartbeats. It never calls PHP.
//!
//! The server sends the invalidation for a write before its reply to any later command. So the reply to a heartbeat
//! shows that the invalidations for all earlier writes have arrived.

use std::io::{self, Read};
use std::mem;
use std::time::Duration;

use redis::{Parser, PushKind, Value};

use super::handshake::{HELLO, UNKNOWN, WatchedState, hash_of_role, hash_of_watched_fields, info_command};
use super::login::TrackingLogin;
use super::parking::{self, ConnectionState};
use super::socket::TrackingSocket;
use crate::cache::memory::Tracker;
use crate::system::robust_futex::RobustFutexGuard;
use crate::system::{Instant, background};

/// The connection is closed if a heartbeat has no reply for this long. Readers stop using the entries much sooner. But
/// closing loses the entries for good, which a server that is only slow should not cause.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// How many heartbeats are sent within the option `heartbeat`, so that one late reply does not stop the cache.
const HEARTBEATS_PER_WINDOW: u32 = 3;
const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(2);
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A connection that is lost at once is not opened again until this long after it opened.
const MIN_RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
/// How long a worker that ends waits for a moment at which its connection can be parked.
const PARKING_TIMEOUT: Duration = Duration::from_millis(50);

/// A connection on which tracking is on.
pub struct TrackingConnection {
    pub socket: TrackingSocket,
    /// Identifies the connection.
    pub opened_at: Instant,
    pub watched: WatchedState,
    pub login: TrackingLogin,
    /// Whether another worker may take the connection over.
    pub may_be_parked: bool,
}

pub struct Listener {
    tracker: Tracker,
    connection: TrackingConnection,
    /// Shows all workers that this thread is the tracker's listener, and is alive.
    registration: RobustFutexGuard,
    heartbeat_interval: Duration,
    next_heartbeat_at: Instant,
    /// A periodic heartbeat is waiting to be sent. Unlike one that a reader requests, it includes `info_command`.
    is_periodic_heartbeat_due: bool,
    /// When the last heartbeat was sent.
    heartbeat_sent_at: Instant,
    pending: PendingReplies,
    /// The parser holds a part of a message.
    is_inside_message: bool,
    /// Readers wait for the first heartbeat, because the connection has been taken over.
    is_awaited: bool,
    /// Set once the process is ending.
    parking_deadline: Option<Instant>,
}

/// The replies to the last heartbeat that have not come yet. Only one heartbeat is under way at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PendingReplies {
    None,
    Hello,
    InfoAndHello,
}

impl Listener {
    /// `registration` makes the calling thread the tracker's listener. Readers rely on that thread, so it must go on to
    /// `run`.
    pub fn new(
        tracker: Tracker,
        connection: TrackingConnection,
        registration: RobustFutexGuard,
        max_heartbeat_age: Duration,
    ) -> Self {
        let now = Instant::now();
        let heartbeat_interval =
            (max_heartbeat_age / HEARTBEATS_PER_WINDOW).clamp(MIN_HEARTBEAT_INTERVAL, MAX_HEARTBEAT_INTERVAL);
        Self {
            heartbeat_sent_at: tracker.last_heartbeat(),
            tracker,
            connection,
            registration,
            heartbeat_interval,
            next_heartbeat_at: now + heartbeat_interval,
            is_periodic_heartbeat_due: false,
            pending: PendingReplies::None,
            is_inside_message: false,
            is_awaited: false,
            parking_deadline: None,
        }
    }

    /// Makes the first heartbeat a periodic one that is sent at once, and ends the takeover with its reply.
    pub fn after_takeover(self) -> Self {
        Self { next_heartbeat_at: Instant::now(), is_awaited: true, ..self }
    }

    /// Handles messages until the connection is lost, is no longer needed, or has been parked.
    pub fn run(mut self, mut parser: Parser) {
        // The parser calls `read` below, which also sends the heartbeats.
        while let Ok(message) = parser.parse_value(&mut self) {
            self.is_inside_message = false;
            if !self.handle_message(message) {
                // Parking would hide the change from the next listener.
                self.connection.may_be_parked = false;
                break;
            }
        }
        if self.is_awaited {
            self.tracker.end_takeover();
        }
        if self.registration.is_held() && self.tracker.opened_at() == self.connection.opened_at {
            self.close_or_park();
        }
    }

    /// Parks the connection if the process is ending, and otherwise closes the connection. The next miss then takes the
    /// parked connection over, or opens another.
    fn close_or_park(self) {
        let is_ready = self.parking_deadline.is_some() && self.can_be_parked_now();
        let TrackingConnection { socket, opened_at, watched, login, .. } = self.connection;
        let state = ConnectionState { opened_at: opened_at.to_bits(), watched, password: login.password };
        let is_parked = is_ready && socket.close_after(|stream| parking::park(&self.tracker, stream, state)).is_ok();
        if !is_parked {
            self.tracker.set_next_connect(opened_at + MIN_RECONNECT_INTERVAL);
        }
    }

    fn can_be_parked_now(&self) -> bool {
        let awaits_reply = self.pending != PendingReplies::None || self.connection.login.awaits_reply;
        self.connection.may_be_parked && !awaits_reply && !self.is_inside_message && self.connection.socket.is_drained()
    }

    /// Returns false if the connection must be closed, because a reply was unexpected or the server has changed.
    fn handle_message(&mut self, message: Value) -> bool {
        match (message, self.pending) {
            (Value::Push { kind: PushKind::Invalidate, data }, _) => self.handle_invalidation(&data),
            (Value::Push { .. }, _) => {}
            (reply, _) if self.connection.login.awaits_reply => {
                if self.connection.login.take_reply(&reply) && self.registration.is_held() {
                    self.tracker.set_listener_password(&self.connection.login.password);
                }
            }
            (info, PendingReplies::InfoAndHello) if self.is_info_unchanged(&info) => {
                self.pending = PendingReplies::Hello;
            }
            (hello, PendingReplies::Hello) if self.is_role_unchanged(&hello) => {
                self.tracker.confirm_heartbeat(self.heartbeat_sent_at);
                self.pending = PendingReplies::None;
                if mem::take(&mut self.is_awaited) {
                    self.tracker.end_takeover();
                }
            }
            _ => return false,
        }
        true
    }

    fn handle_invalidation(&self, data: &[Value]) {
        match data.first().and_then(Value::as_sequence) {
            Some(keys) if !keys.is_empty() => {
                for key in keys {
                    self.tracker.apply_invalidation(bytes_of(key));
                }
            }
            // After a flush, the server names no keys.
            _ => self.tracker.apply_invalidation(None),
        }
    }

    fn is_info_unchanged(&self, info: &Value) -> bool {
        hash_of_watched_fields(info) == self.connection.watched.watched_fields
    }

    fn is_role_unchanged(&self, hello: &Value) -> bool {
        let role = hash_of_role(hello);
        role != UNKNOWN && role == self.connection.watched.role
    }

    /// Returns true if the server has stopped replying, another listener has replaced this one, or the connection is no
    /// longer needed.
    fn must_close(&self, now: Instant) -> bool {
        let has_timed_out = self.pending != PendingReplies::None && now > self.heartbeat_sent_at + REPLY_TIMEOUT;
        has_timed_out || !self.registration.is_held() || !self.tracker.needs_connection(self.connection.opened_at, now)
    }

    /// Queues a heartbeat if the interval has passed or a reader has requested one, and no heartbeat is under way.
    fn queue_heartbeat_if_due(&mut self, now: Instant) {
        if now >= self.next_heartbeat_at {
            self.next_heartbeat_at = now + self.heartbeat_interval;
            self.is_periodic_heartbeat_due = true;
            // Keeps postponing the next connect. If this thread stalls, a reader then starts a new listener.
            self.tracker.set_next_connect(now + self.heartbeat_interval * HEARTBEATS_PER_WINDOW);
        }
        if self.pending != PendingReplies::None {
            return;
        }
        if !self.is_periodic_heartbeat_due && !self.tracker.needs_heartbeat_after(self.heartbeat_sent_at) {
            return;
        }
        self.connection.login.renew(&self.tracker, &mut self.connection.socket, now);
        self.pending = PendingReplies::Hello;
        if self.is_periodic_heartbeat_due && self.connection.watched.watched_fields != UNKNOWN {
            self.connection.socket.queue(info_command(self.tracker.features()));
            self.pending = PendingReplies::InfoAndHello;
        }
        self.connection.socket.queue(HELLO);
        self.heartbeat_sent_at = now;
        self.is_periodic_heartbeat_due = false;
    }
}

/// The parser reads through the listener, so that the heartbeats go on while the parser waits for bytes.
impl Read for Listener {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let now = Instant::now();
            if self.must_close(now) {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            let wakes_at = if background::must_stop() {
                let deadline = *self.parking_deadline.get_or_insert(now + PARKING_TIMEOUT);
                if !self.connection.may_be_parked || self.can_be_parked_now() || now >= deadline {
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                deadline
            } else {
                self.queue_heartbeat_if_due(now);
                self.next_heartbeat_at
            };
            let count = self.connection.socket.read(buffer, wakes_at - now)?;
            if count > 0 {
                self.is_inside_message = true;
                return Ok(count);
            }
        }
    }
}

fn bytes_of(value: &Value) -> Option<&[u8]> {
    if let Value::BulkString(bytes) = value { Some(bytes) } else { None }
}
