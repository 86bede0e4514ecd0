//! Finds each batch a connection: one from the process's pool, a shared one, or a new one.

use std::time::Duration;

use super::in_flight::InFlight;
use super::{Exchange, timed_out_unsent};
use crate::net::connection::Connection;
use crate::net::failure::{Cause, Failure};
use crate::net::pool::{self, Lease};
use crate::net::server_batch::{Affinity, BreakerBypass};
use crate::net::shared_pool::{self, Permit};
use crate::net::{dns, stats};
use crate::system::{Instant, watchdog};

impl Exchange<'_> {
    /// Starts the batch on a connection from the process's pool, if the pool has one for it. `has_passed_breaker` says
    /// that the circuit breaker has allowed the batch already.
    #[inline(always)]
    pub(in crate::net) fn start_on_pooled(&mut self, index: usize, has_passed_breaker: bool) {
        let owner = self.options.owner;
        let batch = &mut self.batches[index];
        if self.now >= self.options.deadline && !batch.is_subscription {
            return batch.fail(timed_out_unsent());
        }
        if !batch.accepts_writes && batch.is_unrepeatable {
            return batch.fail_uncounted(Failure::failing_over());
        }
        while let Some((lease, mut connection)) = owner.check_out(batch, self.now) {
            batch.server_state = connection.server_state;
            if batch.is_breaker_tripped() && !has_passed_breaker {
                owner.check_in(lease, connection, Affinity::Any);
                return self.ask_breaker(index, true);
            }
            if !connection.is_usable_for(batch, self.now) {
                // Dropping the connection closes it.
                continue;
            }
            if connection.expects_replies() && connection.pending_replies() >= batch.options.max_pending_replies {
                connection.end_batch(batch, self.now);
                owner.check_in(lease, connection, batch.options.affinity);
                return batch.fail(Failure::new(Cause::TimedOut, "the server has not answered earlier commands"));
            }
            return self.start(InFlight::new(index, connection, lease, None));
        }
        self.start_without_socket(index, has_passed_breaker);
    }

    /// Adds the batch to `awaiting_connection`, unless it needs a pinned connection or its server's breaker is tripped.
    #[inline(never)]
    pub(in crate::net) fn start_without_socket(&mut self, index: usize, has_passed_breaker: bool) {
        let batch = &mut self.batches[index];
        batch.server_state = stats::state_of(&batch.server);
        if matches!(batch.options.affinity, Affinity::Pinned(_)) {
            batch.fail(Failure::new(Cause::Lost, "the connection that held the WATCH or subscription was lost"));
        } else if batch.is_breaker_tripped() && !has_passed_breaker {
            // A Redlock's release counts as having a socket, since its SET may have gone over any shared socket.
            let is_release = batch.options.breaker_bypass == BreakerBypass::IfConnected;
            let has_socket = self.options.owner.shares_with(&batch.server)
                && (is_release || shared_pool::has_open_socket(&batch.server));
            self.ask_breaker(index, has_socket);
        } else {
            self.awaiting_connection.push(index);
        }
    }

    /// Starts as many waiting batches as the process's cap allows. The others wait until a batch in flight has ended.
    pub(in crate::net) fn find_connections(&mut self) {
        while let Some(index) = self.awaiting_connection.pop() {
            if self.now >= self.options.deadline {
                self.batches[index].fail(timed_out_unsent());
            } else if let Some(lease) = Lease::for_new_connection() {
                match self.permit_wait_for(index) {
                    Some(wait) => self.borrow(index, wait, lease),
                    None => self.connect(index, lease, None),
                }
            } else if self.in_flight.is_empty() {
                self.wait_for_other_threads(index);
            } else {
                return self.awaiting_connection.push(index);
            }
        }
    }

    /// Waits briefly for another thread to make room under the cap, and then tries the batch again. Fails the batch if
    /// no room can come in time.
    #[cold]
    fn wait_for_other_threads(&mut self, index: usize) {
        // The server gets at least half of the call's time, or a write could time out because of the wait alone.
        let gives_up_at = *self.gives_up_at_cap.get_or_insert(self.now + (self.options.deadline - self.now) / 2);
        let timeout = if watchdog::has_job_timed_out() { Duration::ZERO } else { gives_up_at - self.now };
        let may_have_room = pool::wait_for_room(timeout);
        let waited = self.now.elapsed();
        self.now += waited;
        self.started += waited;
        if self.options.blocks {
            // The server is going to block for the command's whole timeout.
            self.options.deadline += waited;
        }
        if may_have_room {
            return self.start_on_pooled(index, true);
        }
        let detail = "every socket under redis_shard.max_connections is pinned by a watch() or a subscription, or used by another thread";
        self.batches[index].fail(Failure::new(Cause::PoolExhausted, detail));
    }

    /// Starts the batch on a new connection. If the host's name must be looked up first, defers the batch, which gives
    /// up its lease and its permit.
    pub(in crate::net) fn connect(&mut self, index: usize, lease: Lease, permit: Option<Permit>) {
        let batch = &mut self.batches[index];
        if !batch.may_connect {
            return batch.fail_uncounted(Failure::new(Cause::Lost, "connection lost while idle"));
        }
        let Some(addresses) = dns::known_addresses(&batch.server.host) else {
            drop((lease, permit));
            return self.wait_for_name(index);
        };
        if let Some(permit) = &permit {
            permit.make_room();
        }
        let addresses = addresses.map_err(Failure::unreachable);
        let opened = addresses.and_then(|addresses| Connection::open(&batch.server, addresses, batch.server_state));
        self.now = Instant::now();
        match opened {
            Ok(mut connection) => {
                connection.will_be_shared =
                    batch.will_pass_connection_on || self.options.owner.shares_with(&batch.server);
                let entry = InFlight::new(index, connection, lease, permit.map(Box::new));
                self.start(InFlight { is_new: true, ..entry });
            }
            Err(failure) => {
                dns::forget_addresses(&batch.server.host);
                batch.fail(failure);
            }
        }
    }
}
