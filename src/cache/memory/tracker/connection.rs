//! The life of a tracker's connections. Entries stay valid for as long as some listener is told of every change.
//!
//! A listener comes to its connection in one of three ways:
//!
//! 1. **It connects afresh.** Invalidations may have been missed, so it raises the epoch. It does so after the server
//!    has begun to send it invalidations, and before it confirms any heartbeat.
//! 2. **It widens** a healthy connection, by opening one with more prefixes. It keeps the epoch if the old listener
//!    answers a heartbeat that was sent after the new connection began to track. Each write is then told to one of
//!    them.
//! 3. **It takes over** the connection of a worker that has ended. The invalidations have waited in the socket, so it
//!    keeps the epoch, and raises a barrier until it has read them.
//!
//! In the first two ways `opened_at` changes first. An old listener then sends no further heartbeat, so none of its
//! heartbeats can vouch for a prefix that it lacks. The `Coverage` is stored last, so no key of a new prefix is cached
//! under an old epoch.

use std::hash::BuildHasher;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::{Features, FreshnessLimits, Tracker, UncachedReason};
use crate::cache::memory::{Cache, Coverage};
use crate::system::Instant;
use crate::system::robust_futex::RobustFutex;
use crate::system::sha256::Digest;

/// After one worker has been chosen to connect, no other is chosen for this long.
const CONNECT_INTERVAL: Duration = Duration::from_secs(1);
/// How long readers wait for a takeover, counted from its start. So a worker that dies in one holds them up no longer.
const TAKEOVER_WAIT: Duration = Duration::from_millis(20);
const NO_TAKEOVER: u64 = 0;
/// The connection waits for a worker to take it over.
const PARKED: u64 = 1;

/// Opening the tracking connection.
impl Tracker {
    /// Returns true for the one caller, of all workers, that must open the connection now.
    pub fn try_begin_connect(&self, limits: FreshnessLimits) -> bool {
        // A listener that has died is replaced at once.
        if self.state.listener.take_death() {
            self.set_next_connect(limits.now);
        }
        self.keep_connection_open(limits);
        self.state.connect_throttle.is_due(limits.now, CONNECT_INTERVAL)
    }

    /// Sets the earliest time at which `try_begin_connect` returns true again.
    pub fn set_next_connect(&self, at: Instant) {
        self.state.connect_throttle.set_due(at);
    }

    /// Returns true for the one caller, of all workers, that must open a connection with more prefixes now.
    pub fn try_begin_widening(&self, now: Instant) -> bool {
        self.state.widen_throttle.is_due(now, CONNECT_INTERVAL * 2)
    }

    /// Returns what the latest connection covers or covered. While a new connection is being recorded, returns `None`
    /// or the coverage of the one before.
    pub fn coverage(&self) -> Option<Coverage> {
        self.state.coverage.load()
    }

    /// Returns true for the first caller with this reason since the connection last opened.
    pub fn should_log(&self, reason: UncachedReason) -> bool {
        let bit = 1 << reason as u32;
        self.state.logged_reasons.fetch_or(bit, Relaxed) & bit == 0
    }

    /// Records a new tracking connection, and invalidates all older entries. The server must already be sending
    /// invalidations on that connection.
    pub fn begin_epoch(&self, run_id: u64, features: Features, coverage: &Coverage) {
        self.state.opened_at.store(coverage.opened_at.to_bits());
        self.state.run_id.store(run_id);
        let bits = u32::from(features.is_cluster_node) | u32::from(features.has_field_expiry) << 1;
        self.state.features.store(bits, SeqCst);
        self.state.logged_reasons.store(0, Relaxed);
        self.state.raise_epoch();
        self.publish(coverage);
    }

    /// Returns whether the listener has applied the invalidations for all writes up to `time`. If not, asks it for a
    /// heartbeat.
    pub fn has_caught_up_to(&self, time: Instant) -> bool {
        let has_caught_up = self.last_heartbeat() > time;
        if !has_caught_up {
            self.request_heartbeat_after(time.to_bits());
        }
        has_caught_up
    }

    /// Records a connection that covers all that `previous` does, and keeps the entries. The listener of `previous`
    /// must have caught up to the new connection's `opened_at`. Returns false if `previous` is no longer the latest.
    pub fn continue_epoch(&self, previous: &Coverage, coverage: &Coverage) -> bool {
        let is_latest =
            self.state.opened_at.compare_and_set(previous.opened_at.to_bits(), coverage.opened_at.to_bits());
        if is_latest {
            self.publish(coverage);
        }
        is_latest
    }

    fn publish(&self, coverage: &Coverage) {
        self.state.coverage.store(coverage);
        self.state.widen_throttle.set_due(coverage.opened_at);
    }
}

/// The login of the tracking connection.
impl Tracker {
    /// Returns a number that identifies the tracker.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Returns when the latest tracking connection opened.
    #[inline(always)]
    pub fn opened_at(&self) -> Instant {
        Instant::from_bits(self.state.opened_at.load())
    }

    pub fn has_listener_password(&self, password: &Digest) -> bool {
        self.state.listener_password.load() == self.cache.hasher.hash_one(password)
    }

    pub fn set_listener_password(&self, password: &Digest) {
        self.state.listener_password.store(self.cache.hasher.hash_one(password));
    }
}

/// Listening.
impl Tracker {
    /// Returns the futex that the listener thread holds while it lives.
    pub fn listener(&self) -> &'static RobustFutex {
        &self.state.listener
    }

    /// Returns false once no entry needs the connection, or a later connection has opened.
    pub fn needs_connection(&self, opened_at: Instant, now: Instant) -> bool {
        now.to_bits() < self.state.needed_until.load() && self.opened_at() == opened_at
    }

    /// Applies an invalidation from the server. `None` invalidates all of this tracker's entries.
    pub fn apply_invalidation(&self, key: Option<&[u8]>) {
        match key {
            Some(key) => self.cache.invalidate(key),
            None => self.state.raise_epoch(),
        }
        self.state.counters.invalidations.fetch_add(1, Relaxed);
    }

    /// Returns when the last heartbeat that got its reply was sent.
    pub fn last_heartbeat(&self) -> Instant {
        Instant::from_bits(self.state.last_heartbeat.load())
    }

    /// Records that the heartbeat sent at `sent_at` has got its reply.
    pub fn confirm_heartbeat(&self, sent_at: Instant) {
        self.state.last_heartbeat.raise_to(sent_at.to_bits());
    }

    /// Returns whether a reader needs a later heartbeat than the one sent at `sent_at`.
    pub fn needs_heartbeat_after(&self, sent_at: Instant) -> bool {
        self.state.heartbeat_needed_after.load() >= sent_at.to_bits()
    }

    /// Returns the eventfd that wakes the listener. Nobody reads it, so each write is an edge for every listener that
    /// watches it.
    pub fn wakeup_fd(&self) -> BorrowedFd<'_> {
        self.cache.wakeup_fds[self.index as usize % self.cache.wakeup_fds.len()].as_fd()
    }

    pub fn wake_listener(&self) {
        // If the write fails, the listener still wakes for its next heartbeat.
        let _ = rustix::io::write(self.wakeup_fd(), &1u64.to_ne_bytes());
    }
}

/// Passing the connection on.
impl Tracker {
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Tells the readers that the connection waits in the queue. The listener must still hold its futex.
    pub fn mark_parked(&self) {
        self.state.takeover.store(PARKED);
    }

    #[inline(always)]
    pub fn is_parked(&self) -> bool {
        self.state.takeover.load() == PARKED
    }

    /// Returns true for the one caller, of all workers, that must take the parked connection over.
    pub fn try_begin_takeover(&self, limits: FreshnessLimits) -> bool {
        self.keep_connection_open(limits);
        self.state.takeover.compare_and_set(PARKED, (limits.now + TAKEOVER_WAIT).to_bits())
    }

    /// Returns whether a takeover is under way, and is still worth waiting for.
    #[inline(always)]
    pub fn awaits_takeover(&self, now: Instant) -> bool {
        now.to_bits() < self.state.takeover.load()
    }

    /// Stops the hits until the connection that is being taken over has answered a heartbeat. This must come before
    /// the new listener holds the futex.
    pub fn resume_epoch(&self, now: Instant) {
        self.state.raise_barrier(now);
    }

    /// Ends the readers' wait, whether the takeover has succeeded or not.
    pub fn end_takeover(&self) {
        self.state.takeover.update(|takeover| if takeover == PARKED { PARKED } else { NO_TAKEOVER });
    }
}
