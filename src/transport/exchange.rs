//! Connects to, writes to and reads from several servers at once, under one deadline.

use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use smallvec::SmallVec;

use super::connection::{Connection, cannot_connect};
use super::dial;
use super::pool::{self, Lease, Owner};
use super::server_batch::{Cause, Claim, Failure, ServerBatch};
use super::stream::BRIEF_WAIT;
use crate::runtime;

/// A socket that carried a reply this recently is taken to be alive, for a read.
const TRUSTED_FOR: Duration = Duration::from_millis(1);
/// Once the result is decided, a connect that this call began gets this long to take its commands.
const GRACE: Duration = Duration::from_millis(5);

type Verdict<'a> = &'a dyn Fn(&[ServerBatch]) -> bool;

#[derive(Clone, Copy)]
pub struct ExchangeOptions<'a> {
    pub owner: &'a Owner,
    pub deadline: Instant,
    /// The server is expected to take its time, and the caller wants to hear of signals.
    pub blocks: bool,
    /// Ends the exchange early. ServerBatches under way then, or at the deadline, stay unfinished; their replies are discarded.
    pub decided: Option<Verdict<'a>>,
}

impl<'a> ExchangeOptions<'a> {
    pub fn new(owner: &'a Owner, deadline: Instant) -> Self {
        Self { owner, deadline, blocks: false, decided: None }
    }
}

/// A batch on its connection.
struct InFlight {
    batch: usize,
    // Before the lease, so that the socket is closed before its place is given back.
    connection: Box<Connection>,
    lease: Lease,
    /// Where the batch's bytes start in the outbox, once they are in it.
    loaded_at: Option<usize>,
    is_new: bool,
}

struct Exchange<'a> {
    options: ExchangeOptions<'a>,
    batches: &'a mut [ServerBatch],
    in_flight: SmallVec<[InFlight; 8]>,
    /// ServerBatches that need a new connection, the next one last.
    waiting: SmallVec<[usize; 8]>,
    room: usize,
    started: Instant,
    now: Instant,
    signalled: bool,
}

/// Runs each batch to its replies or its failure. No two batches may be for one server. Returns true if a
/// signal arrived meanwhile.
pub fn exchange(batches: &mut [ServerBatch], options: ExchangeOptions<'_>) -> bool {
    let now = Instant::now();
    let mut exchange = Exchange {
        options,
        batches,
        in_flight: SmallVec::new(),
        waiting: SmallVec::new(),
        room: runtime::memory_room(),
        started: now,
        now,
        signalled: false,
    };
    exchange.run();
    exchange.signalled
}

impl Exchange<'_> {
    fn run(&mut self) {
        // Pooled sockets first, so that making room for one batch never closes another's.
        for index in 0..self.batches.len() {
            self.start_on_pooled(index);
        }
        self.waiting.reverse();
        let mut grace_ends = None;
        loop {
            self.start_waiting();
            if self.in_flight.is_empty() {
                return;
            }
            let listens = self.batches[self.in_flight[0].batch].listens;
            let is_decided =
                self.waiting.is_empty() && self.options.decided.is_some_and(|decided| decided(self.batches));
            let is_interrupted =
                listens && self.signalled && self.in_flight.iter().all(|sending| sending.loaded_at.is_some());
            if is_interrupted || is_decided {
                let ends = *grace_ends.get_or_insert(self.now + GRACE.max(self.now - self.started));
                if self.now >= ends
                    || self.in_flight.iter().all(|sending| sending.loaded_at.is_some() || !sending.is_new)
                {
                    break;
                }
            }
            self.wait(grace_ends.map_or(self.options.deadline, |ends| ends.min(self.options.deadline)));
            self.enforce_deadlines();
        }
        while !self.in_flight.is_empty() {
            self.check_in(0);
        }
    }

    fn start_on_pooled(&mut self, index: usize) {
        let batch = &mut self.batches[index];
        let needs_pinned = matches!(batch.claim, Claim::Pinned(_));
        if self.now >= self.options.deadline && !batch.listens {
            return batch.fail(timed_out_unsent());
        }
        while let Some((lease, mut connection)) = self.options.owner.checkout(batch, self.now) {
            let is_trusted =
                !batch.writes && !connection.expects_replies() && self.now - connection.last_used < TRUSTED_FOR;
            if is_trusted || (batch.listens && needs_pinned) || connection.is_alive(self.now) {
                if connection.owed() < batch.most_owed {
                    return self.start(InFlight { batch: index, connection, lease, loaded_at: None, is_new: false });
                }
                connection.unload(batch, self.now);
                self.options.owner.checkin(lease, connection, batch);
                return batch.fail(Failure::new(Cause::TimedOut, "the server has not answered earlier commands"));
            }
            if batch.server.must_be_primary && !needs_pinned {
                // The Sentinels must be asked before the same address is trusted again.
                return batch.fail(Failure::new(Cause::Lost, "connection lost while idle"));
            }
        }
        if needs_pinned {
            batch.fail(Failure::new(Cause::Lost, "the connection that held the WATCH or subscription was lost"));
        } else {
            self.waiting.push(index);
        }
    }

    /// Connects as many waiting batches as the cap allows; the rest form the next wave.
    fn start_waiting(&mut self) {
        while let Some(&index) = self.waiting.last() {
            let batch = &mut self.batches[index];
            if self.now >= self.options.deadline {
                batch.fail(timed_out_unsent());
            } else if let Some(lease) = Lease::for_new_connection() {
                let before = Instant::now();
                let opened =
                    Connection::open(&batch.server, batch.connect_timeout.min(self.options.deadline - self.started));
                // Looking up a name blocks, and that time is no server's fault.
                let blocked = before.elapsed();
                (self.now, self.started) = (before + blocked, self.started + blocked);
                self.options.deadline += blocked;
                self.in_flight.iter_mut().for_each(|sending| sending.connection.postpone_opening_clock(blocked));
                match opened {
                    Ok(connection) => {
                        self.start(InFlight { batch: index, connection, lease, loaded_at: None, is_new: true })
                    }
                    Err(failure) => {
                        dial::forget_addresses(&batch.server.host);
                        batch.fail(failure);
                    }
                }
            } else if self.in_flight.is_empty() {
                let detail = "every socket under redis_shard.max_connections is pinned by a watch() or a subscription";
                batch.fail(Failure::new(Cause::Exhausted, detail));
            } else {
                return;
            }
            self.waiting.pop();
        }
    }

    fn start(&mut self, mut sending: InFlight) {
        sending.connection.prepare(&self.batches[sending.batch]);
        self.in_flight.push(sending);
        self.step(self.in_flight.len() - 1, PollFlags::empty(), false);
    }

    fn wait(&mut self, mut until: Instant) {
        if let [only] = &self.in_flight[..]
            && only.loaded_at.is_some()
            && !only.connection.has_unsent()
            && !self.options.blocks
            // The kernel rounds the socket's timeout up to its tick.
            && until.saturating_duration_since(self.now) > BRIEF_WAIT * 3
        {
            if self.step(0, PollFlags::IN, true) {
                self.now = Instant::now();
                return;
            }
            self.now = Instant::now();
        }
        for sending in &self.in_flight {
            let opening = sending.connection.opening_deadline(self.batches[sending.batch].connect_timeout);
            until = opening.map_or(until, |opening| opening.min(until));
        }
        let mut sockets: SmallVec<[PollFd<'_>; 8]> =
            self.in_flight.iter().map(|sending| sending.connection.poll_fd()).collect();
        let timeout = Timespec::try_from(until.saturating_duration_since(self.now)).unwrap_or_default();
        self.signalled |= poll(&mut sockets, Some(&timeout)) == Err(Errno::INTR);
        let events: SmallVec<[PollFlags; 8]> = sockets.iter().map(PollFd::revents).collect();
        drop(sockets);
        self.now = Instant::now();
        // Backwards, because a sending that ends is replaced by the last one.
        for (position, &events) in events.iter().enumerate().rev().filter(|(_, events)| !events.is_empty()) {
            self.step(position, events, false);
        }
    }

    /// Does what one sending can do now. False if that was to read and nothing came.
    fn step(&mut self, position: usize, events: PollFlags, wait_briefly: bool) -> bool {
        let sending = &mut self.in_flight[position];
        let batch = &mut self.batches[sending.batch];
        if !sending.is_new && !events.is_empty() {
            sending.connection.restart_opening_clock(self.now);
        }
        match sending.advance(batch, events, &mut self.room, wait_briefly) {
            Err(failure) => self.abort(position, failure),
            Ok(_) if sending.is_complete(batch) => {
                batch.finished = true;
                if wait_briefly {
                    self.now = Instant::now();
                }
                self.check_in(position);
            }
            Ok(received) => return received,
        }
        true
    }

    fn enforce_deadlines(&mut self) {
        let is_over = self.now >= self.options.deadline;
        for position in (0..self.in_flight.len()).rev() {
            let sending = &mut self.in_flight[position];
            let batch = &self.batches[sending.batch];
            let is_slow_to_open =
                sending.connection.opening_deadline(batch.connect_timeout).is_some_and(|at| self.now >= at);
            if !is_over && !is_slow_to_open {
                continue;
            }
            match sending.connection.opening_since() {
                Some(_)
                    if !is_over
                        && sending.connection.is_dialing()
                        && sending.connection.redial(io::ErrorKind::TimedOut.into()).is_ok() => {}
                Some(since) => {
                    // A late wave that was left little time says nothing about its server.
                    if is_slow_to_open || (self.now - since) * 2 >= self.now - self.started {
                        dial::note_timeout(
                            &batch.server.host,
                            batch.connect_timeout.min(self.options.deadline - self.started),
                        );
                    }
                    self.abort(position, cannot_connect("timed out"));
                }
                // The socket is kept, so that a lock's release follows its SET on a slow server.
                None if (batch.listens || self.options.decided.is_some()) && sending.loaded_at.is_some() => {
                    self.check_in(position)
                }
                None => self.abort(position, Failure::new(Cause::TimedOut, "timed out waiting for a reply")),
            }
        }
    }

    /// Returns a sending's connection to the pool.
    fn check_in(&mut self, position: usize) {
        let InFlight { batch, mut connection, lease, .. } = self.in_flight.swap_remove(position);
        let batch = &mut self.batches[batch];
        connection.unload(batch, self.now);
        if connection.reusable {
            self.options.owner.checkin(lease, connection, batch);
        }
    }

    /// Closes a sending's connection, since its replies can no longer be told apart.
    #[cold]
    fn abort(&mut self, position: usize, failure: Failure) {
        let mut sending = self.in_flight.swap_remove(position);
        let batch = &mut self.batches[sending.batch];
        sending.connection.salvage(batch);
        if matches!(failure.cause, Cause::Unreached | Cause::LoginRefused | Cause::Misconfigured) {
            dial::forget_addresses(&batch.server.host);
        } else if let Some(start) = sending.loaded_at {
            batch.sent = sending.connection.written().saturating_sub(start);
        }
        batch.fail(failure);
    }
}

impl InFlight {
    fn advance(
        &mut self,
        batch: &mut ServerBatch,
        events: PollFlags,
        room: &mut usize,
        wait_briefly: bool,
    ) -> Result<bool, Failure> {
        let connection = &mut self.connection;
        let mut received = false;
        if connection.is_dialing() && !events.is_empty() {
            connection.finish_dialing()?;
            if !connection.is_dialing() {
                pool::count_connect(&batch.server);
            }
        } else if events.intersects(!PollFlags::OUT) {
            received = connection.receive(batch, room, wait_briefly)?;
        }
        if self.loaded_at.is_none() && connection.is_ready() {
            if !connection.reusable {
                return Err(cannot_connect("the server spoke out of turn"));
            }
            self.loaded_at = Some(connection.load(batch));
        }
        if let Err(failure) = connection.flush() {
            // The server's last words are replies that count, or say why it hung up.
            while connection.expects_replies() && connection.receive(batch, room, false)? {}
            return Err(failure);
        }
        Ok(received)
    }

    fn is_complete(&mut self, batch: &ServerBatch) -> bool {
        if self.loaded_at.is_none() || self.connection.expects_replies() || (batch.listens && batch.replies.is_empty())
        {
            return false;
        }
        // Answered before it was all sent: the rest must never follow.
        self.connection.reusable &= batch.listens || !self.connection.has_unsent();
        true
    }
}

fn timed_out_unsent() -> Failure {
    Failure::new(Cause::TimedOut, "timed out before the command was sent")
}
