//! Gets a reader a tracking connection that covers its prefixes. Of all workers, one opens, widens or takes over the
//! connection, and the others go on.

use std::sync::Arc;
use std::time::Duration;

use super::memory::{Tracker, UncachedReason};
use super::reader::{CacheScope, freshness_limits};
use super::tracking::{POLL_INTERVAL, StartReason, TrackingConnector, warn_uncached};
use crate::command::Place;
use crate::config::Server;
use crate::exec::Executor;
use crate::net::{breaker, shared_pool};
use crate::system::{Instant, background};

/// One read's need of a tracking connection.
pub struct TrackedRead<'a> {
    pub executor: &'a Executor,
    pub tracker: &'a Tracker,
    pub server: &'a Arc<Server>,
    pub place: Place,
}

impl TrackedRead<'_> {
    /// Takes over the tracker's parked connection, or waits briefly while another worker does. The entries are then
    /// served again. The time that this takes is added to `waited`.
    #[cold]
    pub fn complete_takeover(&self, scope: &CacheScope, waited: &mut Duration) {
        let limits = || freshness_limits(&self.executor.options());
        if self.tracker.is_parked() && self.may_start_listener() && self.tracker.try_begin_takeover(limits()) {
            self.start_listener(StartReason::TakeOver, scope, waited);
        }
        let started = Instant::now();
        while self.tracker.awaits_takeover(Instant::now()) {
            std::thread::sleep(POLL_INTERVAL);
        }
        *waited += started.elapsed();
    }

    /// Returns the `opened_at` of a healthy connection that covers the scope's prefixes. Opens one if there is none,
    /// unless another worker is doing so or has just failed.
    pub fn covering_connection(&self, scope: &mut CacheScope, waited: &mut Duration) -> Option<Instant> {
        let limits = || freshness_limits(&self.executor.options());
        if !self.tracker.is_healthy(limits()) {
            if self.may_start_listener() && self.tracker.try_begin_connect(limits()) {
                self.start_listener(StartReason::Connect, scope, waited);
            }
            if !self.tracker.is_healthy(limits()) {
                return None;
            }
        }
        if let Some(opened_at) = self.covered_by(scope) {
            return Some(opened_at);
        }
        if self.may_start_listener() && self.tracker.try_begin_widening(Instant::now()) {
            self.start_listener(StartReason::Widen, scope, waited);
        }
        self.covered_by(scope)
    }

    /// Returns the `opened_at` of the latest connection, if that connection covers the scope's prefixes.
    fn covered_by(&self, scope: &mut CacheScope) -> Option<Instant> {
        let latest = self.tracker.opened_at();
        let options = self.executor.options();
        if scope.tracked(self.server, &options).covered_by != Some(latest) {
            let coverage = self.tracker.coverage()?;
            if coverage.opened_at != latest || !coverage.covers(&scope.prefixes) {
                return None;
            }
            scope.tracked(self.server, &options).covered_by = Some(latest);
        }
        Some(latest)
    }

    #[cold]
    fn may_start_listener(&self) -> bool {
        if !self.executor.capabilities().tracking {
            warn_uncached(self.tracker, self.server, UncachedReason::Refused, "a proxy does not tell of changes");
            return false;
        }
        // The listener's thread cannot call a closure. If the password cannot be had, sending the read reports that.
        let has_password = self.server.password_source().is_none_or(|source| source.refresh_if_due().is_ok());
        has_password && background::has_room_for_thread() && !breaker::is_tripped(self.server)
    }

    #[cold]
    fn start_listener(&self, start_reason: StartReason, scope: &CacheScope, waited: &mut Duration) {
        let options = self.executor.options();
        let address = self.executor.topology.shards().map(|shards| shards.address(self.place));
        let connector = TrackingConnector {
            tracker: self.tracker.clone(),
            server: Arc::clone(self.server),
            prefixes: scope.prefixes.clone(),
            max_heartbeat_age: options.heartbeat,
            connect_timeout: address.and_then(|address| address.connect_timeout).unwrap_or(options.connect_timeout),
            may_be_parked: shared_pool::may_leave_process(self.server),
            start_reason,
        };
        connector.spawn_and_wait(waited);
    }
}
