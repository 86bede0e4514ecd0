//! Connects to, writes to and reads from several servers at once, under one deadline.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use smallvec::SmallVec;

use super::connection::{Connection, cannot_connect};
use super::dial;
use super::pool::{self, Lease, Owner};
use super::server_batch::{Cause, Claim, Failure, Leg};
use super::stream::BRIEF_WAIT;
use crate::host;

/// A socket that carried a reply this recently is taken to be alive, for a read.
const TRUSTED_FOR: Duration = Duration::from_millis(1);
/// Once the result is decided, a connect that this call began gets this long to take its commands.
const GRACE: Duration = Duration::from_millis(5);

type Verdict<'a> = &'a dyn Fn(&[Leg]) -> bool;

#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub owner: &'a Owner,
    pub deadline: Instant,
    /// The server is expected to take its time, and the caller wants to hear of signals.
    pub blocks: bool,
    /// Ends the exchange early. Legs under way then, or at the deadline, stay unfinished; their replies are discarded.
    pub decided: Option<Verdict<'a>>,
}

impl<'a> Terms<'a> {
    pub fn new(owner: &'a Owner, deadline: Instant) -> Self {
        Self { owner, deadline, blocks: false, decided: None }
    }
}

/// A leg on its connection.
struct Flight {
    leg: usize,
    // Before the lease, so that the socket is closed before its place is given back.
    connection: Box<Connection>,
    lease: Lease,
    /// Where the leg's bytes start in the outbox, once they are in it.
    loaded_at: Option<usize>,
    is_new: bool,
}

struct Exchange<'a> {
    terms: Terms<'a>,
    legs: &'a mut [Leg],
    flights: SmallVec<[Flight; 8]>,
    /// Legs that need a new connection, the next one last.
    waiting: SmallVec<[usize; 8]>,
    room: usize,
    started: Instant,
    now: Instant,
    signalled: bool,
}

/// Runs each leg to its replies or its failure. No two legs may be for one server. Returns true if a
/// signal arrived meanwhile.
pub fn exchange(legs: &mut [Leg], terms: Terms<'_>) -> bool {
    let now = Instant::now();
    let mut exchange = Exchange {
        terms,
        legs,
        flights: SmallVec::new(),
        waiting: SmallVec::new(),
        room: host::memory_room(),
        started: now,
        now,
        signalled: false,
    };
    exchange.run();
    exchange.signalled
}

impl Exchange<'_> {
    fn run(&mut self) {
        // Pooled sockets first, so that making room for one leg never closes another's.
        for index in 0..self.legs.len() {
            self.start_on_pooled(index);
        }
        self.waiting.reverse();
        let mut grace_ends = None;
        loop {
            self.start_waiting();
            if self.flights.is_empty() {
                return;
            }
            let listens = self.legs[self.flights[0].leg].listens;
            let is_decided = self.waiting.is_empty() && self.terms.decided.is_some_and(|decided| decided(self.legs));
            let is_interrupted =
                listens && self.signalled && self.flights.iter().all(|flight| flight.loaded_at.is_some());
            if is_interrupted || is_decided {
                let ends = *grace_ends.get_or_insert(self.now + GRACE.max(self.now - self.started));
                if self.now >= ends || self.flights.iter().all(|flight| flight.loaded_at.is_some() || !flight.is_new) {
                    break;
                }
            }
            self.wait(grace_ends.map_or(self.terms.deadline, |ends| ends.min(self.terms.deadline)));
            self.enforce_deadlines();
        }
        while !self.flights.is_empty() {
            self.land(0);
        }
    }

    fn start_on_pooled(&mut self, index: usize) {
        let leg = &mut self.legs[index];
        let needs_pinned = matches!(leg.claim, Claim::Pinned(_));
        if self.now >= self.terms.deadline && !leg.listens {
            return leg.fail(timed_out_unsent());
        }
        while let Some((lease, mut connection)) = self.terms.owner.checkout(leg, self.now) {
            let is_trusted =
                !leg.writes && !connection.expects_replies() && self.now - connection.last_used < TRUSTED_FOR;
            if is_trusted || (leg.listens && needs_pinned) || connection.is_alive(self.now) {
                if connection.owed() < leg.most_owed {
                    return self.launch(Flight { leg: index, connection, lease, loaded_at: None, is_new: false });
                }
                connection.unload(leg, self.now);
                self.terms.owner.checkin(lease, connection, leg);
                return leg.fail(Failure::new(Cause::TimedOut, "the server has not answered earlier commands"));
            }
            if leg.server.must_be_primary && !needs_pinned {
                // The Sentinels must be asked before the same address is trusted again.
                return leg.fail(Failure::new(Cause::Lost, "connection lost while idle"));
            }
        }
        if needs_pinned {
            leg.fail(Failure::new(Cause::Lost, "the connection that held the WATCH or subscription was lost"));
        } else {
            self.waiting.push(index);
        }
    }

    /// Connects as many waiting legs as the cap allows; the rest form the next wave.
    fn start_waiting(&mut self) {
        while let Some(&index) = self.waiting.last() {
            let leg = &mut self.legs[index];
            if self.now >= self.terms.deadline {
                leg.fail(timed_out_unsent());
            } else if let Some(lease) = Lease::for_new_connection() {
                let before = Instant::now();
                let opened = Connection::open(&leg.server, leg.connect_timeout.min(self.terms.deadline - self.started));
                // Looking up a name blocks, and that time is no server's fault.
                let blocked = before.elapsed();
                (self.now, self.started) = (before + blocked, self.started + blocked);
                self.terms.deadline += blocked;
                self.flights.iter_mut().for_each(|flight| flight.connection.postpone_opening_clock(blocked));
                match opened {
                    Ok(connection) => {
                        self.launch(Flight { leg: index, connection, lease, loaded_at: None, is_new: true })
                    }
                    Err(failure) => {
                        dial::forget_addresses(&leg.server.host);
                        leg.fail(failure);
                    }
                }
            } else if self.flights.is_empty() {
                let detail = "every socket under redis_shard.max_connections is pinned by a watch() or a subscription";
                leg.fail(Failure::new(Cause::Exhausted, detail));
            } else {
                return;
            }
            self.waiting.pop();
        }
    }

    fn launch(&mut self, mut flight: Flight) {
        flight.connection.prepare(&self.legs[flight.leg]);
        self.flights.push(flight);
        self.step(self.flights.len() - 1, PollFlags::empty(), false);
    }

    fn wait(&mut self, mut until: Instant) {
        if let [only] = &self.flights[..]
            && only.loaded_at.is_some()
            && !only.connection.has_unsent()
            && !self.terms.blocks
            // The kernel rounds the socket's timeout up to its tick.
            && until.saturating_duration_since(self.now) > BRIEF_WAIT * 3
        {
            if self.step(0, PollFlags::IN, true) {
                self.now = Instant::now();
                return;
            }
            self.now = Instant::now();
        }
        for flight in &self.flights {
            let opening = flight.connection.opening_deadline(self.legs[flight.leg].connect_timeout);
            until = opening.map_or(until, |opening| opening.min(until));
        }
        let mut sockets: SmallVec<[PollFd<'_>; 8]> =
            self.flights.iter().map(|flight| flight.connection.poll_fd()).collect();
        let timeout = Timespec::try_from(until.saturating_duration_since(self.now)).unwrap_or_default();
        self.signalled |= poll(&mut sockets, Some(&timeout)) == Err(Errno::INTR);
        let events: SmallVec<[PollFlags; 8]> = sockets.iter().map(PollFd::revents).collect();
        drop(sockets);
        self.now = Instant::now();
        // Backwards, because a flight that ends is replaced by the last one.
        for (position, &events) in events.iter().enumerate().rev().filter(|(_, events)| !events.is_empty()) {
            self.step(position, events, false);
        }
    }

    /// Does what one flight can do now. False if that was to read and nothing came.
    fn step(&mut self, position: usize, events: PollFlags, wait_briefly: bool) -> bool {
        let flight = &mut self.flights[position];
        let leg = &mut self.legs[flight.leg];
        if !flight.is_new && !events.is_empty() {
            flight.connection.restart_opening_clock(self.now);
        }
        match flight.advance(leg, events, &mut self.room, wait_briefly) {
            Err(failure) => self.abort(position, failure),
            Ok(_) if flight.is_complete(leg) => {
                leg.finished = true;
                if wait_briefly {
                    self.now = Instant::now();
                }
                self.land(position);
            }
            Ok(received) => return received,
        }
        true
    }

    fn enforce_deadlines(&mut self) {
        let is_over = self.now >= self.terms.deadline;
        for position in (0..self.flights.len()).rev() {
            let flight = &mut self.flights[position];
            let leg = &self.legs[flight.leg];
            let is_slow_to_open =
                flight.connection.opening_deadline(leg.connect_timeout).is_some_and(|at| self.now >= at);
            if !is_over && !is_slow_to_open {
                continue;
            }
            match flight.connection.opening_since() {
                Some(_)
                    if !is_over
                        && flight.connection.is_dialing()
                        && flight.connection.redial(ErrorKind::TimedOut.into()).is_ok() => {}
                Some(since) => {
                    // A late wave that was left little time says nothing about its server.
                    if is_slow_to_open || (self.now - since) * 2 >= self.now - self.started {
                        dial::note_timeout(
                            &leg.server.host,
                            leg.connect_timeout.min(self.terms.deadline - self.started),
                        );
                    }
                    self.abort(position, cannot_connect("timed out"));
                }
                // The socket is kept, so that a lock's release follows its SET on a slow server.
                None if (leg.listens || self.terms.decided.is_some()) && flight.loaded_at.is_some() => {
                    self.land(position)
                }
                None => self.abort(position, Failure::new(Cause::TimedOut, "timed out waiting for a reply")),
            }
        }
    }

    /// Returns a flight's connection to the pool.
    fn land(&mut self, position: usize) {
        let Flight { leg, mut connection, lease, .. } = self.flights.swap_remove(position);
        let leg = &mut self.legs[leg];
        connection.unload(leg, self.now);
        if connection.reusable {
            self.terms.owner.checkin(lease, connection, leg);
        }
    }

    /// Closes a flight's connection, since its replies can no longer be told apart.
    #[cold]
    fn abort(&mut self, position: usize, failure: Failure) {
        let mut flight = self.flights.swap_remove(position);
        let leg = &mut self.legs[flight.leg];
        flight.connection.salvage(leg);
        if failure.cause == Cause::Unreached {
            dial::forget_addresses(&leg.server.host);
        } else if let Some(start) = flight.loaded_at {
            leg.sent = flight.connection.written().saturating_sub(start);
        }
        leg.fail(failure);
    }
}

impl Flight {
    fn advance(
        &mut self,
        leg: &mut Leg,
        events: PollFlags,
        room: &mut usize,
        wait_briefly: bool,
    ) -> Result<bool, Failure> {
        let connection = &mut self.connection;
        let mut received = false;
        if connection.is_dialing() && !events.is_empty() {
            connection.finish_dialing()?;
            if !connection.is_dialing() {
                pool::count_connect(&leg.server);
            }
        } else if events.intersects(!PollFlags::OUT) {
            received = connection.receive(leg, room, wait_briefly)?;
        }
        if self.loaded_at.is_none() && connection.is_ready() {
            if !connection.reusable {
                return Err(cannot_connect("the server spoke out of turn"));
            }
            self.loaded_at = Some(connection.load(leg));
        }
        if let Err(failure) = connection.flush() {
            // The server's last words are replies that count, or say why it hung up.
            while connection.expects_replies() && connection.receive(leg, room, false)? {}
            return Err(failure);
        }
        Ok(received)
    }

    fn is_complete(&mut self, leg: &Leg) -> bool {
        if self.loaded_at.is_none() || self.connection.expects_replies() || (leg.listens && leg.replies.is_empty()) {
            return false;
        }
        // Answered before it was all sent: the rest must never follow.
        self.connection.reusable &= leg.listens || !self.connection.has_unsent();
        true
    }
}

fn timed_out_unsent() -> Failure {
    Failure::new(Cause::TimedOut, "timed out before the command was sent")
}
