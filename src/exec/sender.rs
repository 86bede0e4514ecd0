//! Sends parts to their servers, round after round, until each has its outcome or the deadline is near.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::answers::{Answers, Outcome, Source, Span};
use super::order;
use super::retry::{self, Allowance, Setback};
use crate::command::{Access, Batch, Request};
use crate::config::Server;
use crate::error::{Error, ErrorKind};
use crate::resp::{ErrorCode, ErrorLine, Reply};
use crate::routing::placement::slot::SLOTS;
use crate::routing::{Failover, Lookup, Place, Redirect, Route, Router};
use crate::system::backoff;
use crate::transport::{Cause, Claim, ExchangeOptions, Failure, Linger, ServerBatch, exchange};

const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// With less time than this left, another round would only hide the cause behind a timeout.
const SHORTEST_ROUND: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Due,
    /// Due at the server that an ASK named.
    Asking,
    /// It was sent in the latest round, and its outcome stands unless `order::keep` makes it due again.
    EndedThisRound,
    /// It had ended before the latest round, or found no server. The order of that round does not concern it.
    EndedEarlier,
}

/// What one place gets of a request: the request itself, its share of the keys, or a whole transaction.
pub struct Part {
    /// Its bytes in the batch.
    pub wire: Range<usize>,
    pub place: Place,
    pub access: Access,
    /// More than one only for a transaction.
    pub replies: u32,
    pub has_several_keys: bool,
    pub progress: Progress,
    pub allowance: Allowance,
    /// The position of its server's batch in this round.
    pub(super) server_batch: u32,
    /// How many bytes of that batch must have left for the part to have left whole.
    pub(super) sent_with: usize,
    /// For the first part of a stretch: its length. A stretch is parts in a row that go to one place in one piece.
    pub(super) stretch_length: u16,
}

impl Part {
    #[inline(always)]
    pub fn new(wire: Range<usize>, place: Place, access: Access) -> Self {
        let (progress, allowance) = (Progress::Due, Allowance::Unspent);
        Self {
            wire,
            place,
            access,
            replies: 1,
            has_several_keys: false,
            progress,
            allowance,
            server_batch: 0,
            sent_with: 0,
            stretch_length: 0,
        }
    }

    fn is_due(&self) -> bool {
        matches!(self.progress, Progress::Due | Progress::Asking)
    }
}

/// What is known of a part so far.
pub enum Heard<'a> {
    Pending,
    Failed,
    Reply(Reply<'a>),
}

type Enough<'a> = &'a dyn Fn(&[Heard<'_>]) -> bool;

#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub router: &'a dyn Router,
    pub lookup: Lookup<'a>,
    pub claim: Claim,
    /// The server is expected to take its time.
    pub blocks: bool,
    /// The connections must be closed afterwards instead of pooled.
    pub taints_connection: bool,
    pub is_behind_proxy: bool,
    /// A part fails at once on a connection that owes this many replies.
    pub most_owed: usize,
    /// Nothing is sent again once the first round is this long past.
    pub longest_failover: Option<Duration>,
    /// Ends the sending early, for parts that are each for another server. The others stay pending.
    pub enough: Option<Enough<'a>>,
}

impl<'a> Sender<'a> {
    pub fn new(router: &'a dyn Router, lookup: Lookup<'a>) -> Self {
        let (blocks, taints_connection, is_behind_proxy) = (false, false, false);
        Self {
            router,
            lookup,
            claim: Claim::Any,
            blocks,
            taints_connection,
            is_behind_proxy,
            most_owed: usize::MAX,
            longest_failover: None,
            enough: None,
        }
    }

    /// For a caller with a router of its own, whose requests have their places already.
    pub fn send_batch(&self, batch: &Batch) -> Answers {
        let part =
            |request: &Request| Some(Part::new(request.wire.clone(), request.routing.chosen_place()?, request.access));
        let parts = batch.requests.iter().filter_map(part);
        let mut answers = Answers::default();
        self.send(&batch.bytes, &mut parts.collect::<SmallVec<[Part; 8]>>(), &mut answers);
        answers
    }

    /// Appends one outcome for each part to `answers`. Parts for one place keep their order.
    pub(super) fn send(&self, bytes: &[u8], parts: &mut [Part], answers: &mut Answers) {
        let first = answers.outcomes.len();
        answers.outcomes.resize_with(first + parts.len(), Outcome::default);
        let mut rounds = Rounds { sender: self, bytes, parts, answers, first, asked: BTreeMap::new(), due: 0 };
        let mut last_try = None;
        for round in 0u32.. {
            rounds.next_round();
            if rounds.due == 0 || self.enough.is_some_and(|enough| enough(&rounds.heard(&[]))) {
                return;
            }
            // The first repeats follow a redirect or a stale socket. Later ones wait for a failover.
            let pause = round.checked_sub(2).map_or(Duration::ZERO, |slow| backoff(FIRST_PAUSE, slow, LONGEST_PAUSE));
            let (now, deadline) = (Instant::now(), self.lookup.deadline);
            let last_try =
                *last_try.get_or_insert(self.longest_failover.map_or(deadline, |most| deadline.min(now + most)));
            if now + pause + SHORTEST_ROUND > last_try {
                return;
            }
            std::thread::sleep(pause);
        }
    }
}

type ServerBatches = SmallVec<[ServerBatch; 1]>;

/// Where a place's parts go in this round.
#[derive(Clone, Copy)]
struct Destination {
    place: Place,
    server_batch: u32,
    db: u32,
}

/// One call of `Sender::send`.
struct Rounds<'a> {
    sender: &'a Sender<'a>,
    bytes: &'a [u8],
    parts: &'a mut [Part],
    answers: &'a mut Answers,
    /// Where the parts' outcomes start in `answers`.
    first: usize,
    /// The server that an ASK named, by the part's position.
    asked: BTreeMap<usize, Arc<Server>>,
    /// How many parts the last round left to be sent again.
    due: usize,
}

impl Rounds<'_> {
    fn next_round(&mut self) {
        let mut batches = ServerBatches::new();
        self.load(&mut batches);

        let Sender { lookup, blocks, enough, .. } = *self.sender;
        let linger = |batches: &[ServerBatch]| enough?(&self.heard(batches)).then_some(Duration::ZERO);
        let linger = enough.map(|_| &linger as Linger<'_>);
        exchange(&mut batches, ExchangeOptions { owner: lookup.owner, deadline: lookup.deadline, blocks, linger });

        self.due = 0;
        self.settle(&mut batches);
        if self.due > 0 && self.parts.len() > 1 {
            order::keep(self.parts);
            self.due = self.parts.iter().filter(|part| part.is_due()).count();
        }
    }

    /// Puts each part that is due into its server's batch.
    fn load(&mut self, batches: &mut ServerBatches) {
        // A table by place, so that a pipeline routes each place once.
        let table_size = self.parts.len().min(SLOTS).next_power_of_two();
        let mut routed = SmallVec::<[Option<Destination>; 8]>::from_elem(None, table_size);
        let (routed, mut index) = (&mut routed[..], 0);
        while let Some(&Part { place, progress, .. }) = self.parts.get(index) {
            let known = &mut routed[place as usize & (table_size - 1)];
            let destination = match progress {
                Progress::Due if known.is_some_and(|known| known.place == place) => *known,
                Progress::Due => self.route(index, batches).inspect(|found| *known = Some(*found)),
                Progress::Asking => self.route(index, batches),
                Progress::EndedThisRound | Progress::EndedEarlier => None,
            };
            let Some(Destination { server_batch, db, .. }) = destination else {
                self.parts[index].progress = Progress::EndedEarlier;
                index += 1;
                continue;
            };
            let batch = &mut batches[server_batch as usize];
            batch.select(db);
            index += load_stretch(&mut self.parts[index..], self.bytes, batch, server_batch);
        }
    }

    /// `None` if the part has failed for want of a server.
    fn route(&mut self, index: usize, batches: &mut ServerBatches) -> Option<Destination> {
        let (sender, Part { place, progress, .. }) = (self.sender, &self.parts[index]);
        let route = match self.asked.get(&index).filter(|_| *progress == Progress::Asking) {
            Some(server) => Ok(Route::direct(Arc::clone(server), sender.lookup)),
            None => sender.router.route(*place, sender.lookup),
        };
        let route = route.map_err(|error| self.answers.outcomes[self.first + index] = Outcome::Failed(error)).ok()?;
        let db = route.db;
        let position = batches.iter().position(|batch| batch.server == route.server).unwrap_or_else(|| {
            let mut batch = route.into_batch();
            (batch.claim, batch.transacts) = (sender.claim, sender.claim != Claim::Any);
            (batch.taints_connection, batch.most_owed) = (sender.taints_connection, sender.most_owed);
            batches.push(batch);
            batches.len() - 1
        });
        Some(Destination { place: *place, server_batch: position as u32, db })
    }

    /// Gives each part of this round its outcome, and marks those that are to be sent again.
    fn settle(&mut self, batches: &mut [ServerBatch]) {
        let first_source = self.store_sources(batches);
        let mut replies_taken = SmallVec::<[usize; 8]>::from_elem(0, batches.len());
        // By the position of their server's batch.
        let mut unanswered: Vec<(usize, usize)> = Vec::new();
        let mut start = 0;
        while let Some(part) = self.parts.get(start) {
            if !part.is_due() {
                start += 1;
                continue;
            }
            let (position, end) = (part.server_batch as usize, start + part.stretch_length as usize);
            let batch = &batches[position];
            let answered = self.take_replies(start..end, batch, &mut replies_taken[position], first_source + position);
            unanswered.extend((answered.end..end).map(|index| (position, index)));
            if batch.has_error_replies {
                answered.for_each(|index| self.settle_error_reply(index));
            }
            start = end;
        }
        unanswered.sort_unstable();
        for group in unanswered.chunk_by(|(one, _), (other, _)| one == other) {
            let (positions, indexes): (Vec<usize>, Vec<usize>) = group.iter().copied().unzip();
            self.settle_unanswered(&indexes, &batches[positions[0]]);
        }
        if batches.iter().any(|batch| batch.has_error_replies || batch.failure.is_some()) {
            self.forget_writes_that_did_not_run(first_source);
        }
    }

    /// A WAIT has no need to cover them.
    #[cold]
    fn forget_writes_that_did_not_run(&mut self, first_source: usize) {
        let sources = &mut self.answers.sources[first_source..];
        sources.iter_mut().for_each(|source| source.written_place = None);
        for (part, outcome) in self.parts.iter().zip(&self.answers.outcomes[self.first..]) {
            let was_sent_write = part.access == Access::Write && part.progress != Progress::EndedEarlier;
            if was_sent_write && outcome.error().is_none_or(Error::may_have_run) {
                sources[part.server_batch as usize].written_place = Some(part.place);
            }
        }
    }

    /// Moves the bytes that were received into the answers. Gives the number of the first batch's source.
    fn store_sources(&mut self, batches: &mut [ServerBatch]) -> usize {
        for batch in batches.iter_mut() {
            let (bytes, server) = (mem::take(&mut batch.incoming), Arc::clone(&batch.server));
            self.answers.sources.push(Source {
                received: batch.reply_starts.first().map_or(0, |start| bytes.len() - start),
                bytes,
                server,
                connection: batch.connection,
                sent: batch.sent,
                written_place: None,
            });
        }
        self.answers.sources.len() - batches.len()
    }

    /// Gives a stretch its replies, skipping the first `taken` of `batch`. Returns the parts that got theirs.
    #[inline(always)]
    fn take_replies(
        &mut self,
        stretch: Range<usize>,
        batch: &ServerBatch,
        taken: &mut usize,
        source: usize,
    ) -> Range<usize> {
        let (parts, outcomes) =
            (&mut self.parts[stretch.clone()], &mut self.answers.outcomes[self.first + stretch.start..]);
        let first_reply = *taken + usize::from(parts[0].progress == Progress::Asking);
        let replies_per_part = parts[0].replies as usize;
        *taken = first_reply + replies_per_part * parts.len();
        let mut starts = batch.reply_starts.get(first_reply..batch.reply_starts.len().min(*taken)).unwrap_or_default();
        if replies_per_part > 1 {
            // A transaction is a stretch of its own, and is answered only by all its replies.
            starts = if starts.len() == replies_per_part { &starts[..1] } else { &[] };
        }
        for (outcome, &start) in outcomes.iter_mut().zip(starts) {
            outcome.set_reply(Span { source: source as u32, start });
        }
        let mut has_write = false;
        for part in parts.iter_mut() {
            part.progress = Progress::EndedThisRound;
            has_write |= part.access == Access::Write;
        }
        if has_write {
            self.answers.sources[source].written_place = Some(parts[0].place);
        }
        stretch.start..stretch.start + starts.len()
    }

    #[cold]
    fn settle_error_reply(&mut self, index: usize) {
        let (router, part) = (self.sender.router, &self.parts[index]);
        let Outcome::Reply(span) = self.answers.outcomes[self.first + index] else { return };
        // A transaction ran exactly when EXEC gave no error. If it did not, its first error says why.
        let replies = || self.answers.at(span).sequence().take(part.replies as usize);
        let Some(line) = replies().last().and_then(Reply::error).and_then(|_| replies().find_map(Reply::error)) else {
            return;
        };
        let server = &self.answers.source(span).server;
        let setback = match router.redirect(part.place, line, server) {
            Some(Redirect::Ask(target)) => {
                self.asked.insert(index, target);
                Setback::Redirected
            }
            Some(Redirect::Again) => Setback::Redirected,
            None => self.setback_of_refusal(part.place, line, server),
        };
        let next = if line.code() == ErrorCode::Ask { Progress::Asking } else { Progress::Due };
        let error = if self.sender.is_behind_proxy && line.is_backend_failure() {
            let (failure, name) = (format!("behind the proxy: {}", line.text()), router.name(part.place));
            let failure = Failure::new(Cause::Lost, failure);
            if part.access == Access::Read { failure.error(&name) } else { failure.error_after_write(&name) }
        } else {
            Error::from_reply(router.name(part.place), line)
        };
        self.fail_or_retry(index, error, setback, next);
    }

    /// Some refusals say that the server may have lost its role.
    fn setback_of_refusal(&self, place: Place, line: ErrorLine<'_>, server: &Arc<Server>) -> Setback {
        let setback = match line.code() {
            ErrorCode::ReadOnly | ErrorCode::Unblocked => Setback::Redirected,
            ErrorCode::NoReplicas | ErrorCode::Loading | ErrorCode::MasterDown => Setback::Unfit,
            _ => return Setback::Final,
        };
        self.sender.router.doubt(place, server);
        if line.proves_nothing_ran() { setback } else { Setback::Final }
    }

    /// Settles the parts of one server's batch that got no reply.
    #[cold]
    fn settle_unanswered(&mut self, indexes: &[usize], batch: &ServerBatch) {
        let router = self.sender.router;
        let Some(failure) = &batch.failure else {
            // The caller had heard enough. Only a server that used up all the time is suspect.
            if Instant::now() >= self.sender.lookup.deadline {
                router.doubt(self.parts[indexes[0]].place, &batch.server);
            }
            return;
        };
        let is_in_doubt = |part: &Part| part.sent_with <= batch.sent && part.access != Access::Read;
        // Sending even a read again would put it after a write that it came before.
        let is_any_in_doubt = indexes.iter().any(|&index| is_in_doubt(&self.parts[index]));
        // Shared, so that a million commands for one dead server cost one error.
        let mut errors: BTreeMap<(Place, bool), Error> = BTreeMap::new();
        for &index in indexes {
            let part = &self.parts[index];
            let error = errors.entry((part.place, is_in_doubt(part))).or_insert_with(|| {
                let is_stand_in = self.asked.get(&index) == Some(&batch.server) || batch.server.role.is_replica();
                let name = if is_stand_in { batch.server.host.to_string() } else { router.name(part.place) };
                let error = if is_in_doubt(part) { failure.error_after_write(&name) } else { failure.error(&name) };
                if matches!(error.kind(), ErrorKind::Connection | ErrorKind::OutcomeUnknown) {
                    router.doubt(part.place, &batch.server);
                }
                error
            });
            let setback = match failure.cause {
                Cause::Unreached => Setback::Unreached,
                Cause::Lost if is_any_in_doubt => Setback::Final,
                Cause::Lost if part.sent_with <= batch.sent => Setback::LostRead,
                Cause::Lost => Setback::LostUnsent,
                _ => Setback::Final,
            };
            self.fail_or_retry(index, error.clone(), setback, Progress::Due);
        }
    }

    /// Notes the error, which stands unless the part is sent again as `next`.
    fn fail_or_retry(&mut self, index: usize, error: Error, setback: Setback, next: Progress) {
        self.answers.outcomes[self.first + index] = Outcome::Failed(error);
        let part = &mut self.parts[index];
        let allowance = if matches!(self.sender.claim, Claim::Pinned(_)) { Allowance::Nothing } else { part.allowance };
        if let Some(allowance) = retry::decide(setback, self.sender.router.failover(part.place), allowance) {
            (part.progress, part.allowance, self.due) = (next, allowance, self.due + 1);
        }
    }

    /// What is known of each part, given the batches of the round that is under way.
    fn heard<'b>(&'b self, batches: &'b [ServerBatch]) -> SmallVec<[Heard<'b>; 8]> {
        let of_part = |(part, outcome): (&Part, &Outcome)| {
            let batch = batches.get(part.server_batch as usize).filter(|batch| batch.is_finished());
            let reply = batch.and_then(|batch| batch.reply(usize::from(part.progress == Progress::Asking)));
            match (outcome, reply.filter(|reply| reply.error().is_none())) {
                (Outcome::Reply(span), _) if !part.is_due() => Heard::Reply(self.answers.at(*span)),
                _ if !part.is_due() => Heard::Failed,
                (_, Some(reply)) => Heard::Reply(reply),
                _ if batch.is_some() && self.sender.router.failover(part.place) == Failover::Impossible => {
                    Heard::Failed
                }
                _ => Heard::Pending,
            }
        };
        self.parts.iter().zip(&self.answers.outcomes[self.first..]).map(of_part).collect()
    }
}

/// Adds the first part to `batch`, with the rest of its stretch. Gives their number.
#[inline(always)]
fn load_stretch(parts: &mut [Part], bytes: &[u8], batch: &mut ServerBatch, position: u32) -> usize {
    let Part { place, progress, replies, wire: Range { start, .. }, .. } = parts[0];
    if progress == Progress::Asking {
        batch.push(ASKING, 1);
    }
    if replies > 1 {
        batch.transacts = true;
        // An EXEC on a socket that holds another's WATCH would end that WATCH.
        batch.claim = if batch.claim == Claim::Any { Claim::Unpinned } else { batch.claim };
    }
    let (loaded, mut end, mut count, mut is_unrepeatable) = (batch.loaded(), start, 0, false);
    let longest = if progress == Progress::Due && replies == 1 { u16::MAX.into() } else { 1 };
    for part in parts.iter_mut().take(longest) {
        let follows =
            part.wire.start == end && part.place == place && part.replies == 1 && part.progress == Progress::Due;
        if !follows && count > 0 {
            break;
        }
        (end, count) = (part.wire.end, count + 1);
        (part.server_batch, part.sent_with) = (position, loaded + end - start);
        is_unrepeatable |= part.access != Access::Read;
    }
    parts[0].stretch_length = count as u16;
    batch.is_unrepeatable |= is_unrepeatable;
    batch.push(&bytes[start..end], count - 1 + replies as usize);
    count
}
