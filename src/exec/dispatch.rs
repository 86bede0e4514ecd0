//! Groups commands by server, runs the exchange, and decides what may be sent again.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{Client, Replies, Span};
use crate::config::Server;
use crate::error::{Error, ErrorKind};
use crate::resp::{ErrorCode, ErrorLine, Reply};
use crate::routing::{Place, Redirect, Route, Topology};
use crate::system::backoff;
use crate::transport::{Cause, Claim, ExchangeOptions, Failure, ServerBatch, exchange};

const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";
const RESERVED_BYTES: usize = 64 << 10;
const SEEN: usize = 16;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// With less time than this left, another round would only hide the cause behind a timeout.
const SHORTEST_ROUND: Duration = Duration::from_millis(20);

/// One command, or one whole transaction, for one place.
#[derive(Clone)]
pub struct Parcel {
    pub wire: Range<usize>,
    pub place: Place,
    /// More than one only for a transaction.
    pub replies: u32,
    pub is_read: bool,
    pub has_several_keys: bool,
}

impl Parcel {
    #[inline(always)]
    pub fn new(wire: Range<usize>, place: Place, is_read: bool) -> Self {
        Self { wire, place, replies: 1, is_read, has_several_keys: false }
    }
}

#[derive(Clone, Copy)]
pub struct Conditions {
    pub deadline: Instant,
    pub claim: Claim,
    pub blocks: bool,
    pub personalizes: bool,
}

impl Conditions {
    pub fn until(deadline: Instant) -> Self {
        Self { deadline, claim: Claim::Any, blocks: false, personalizes: false }
    }
}

/// A parcel that has no result yet.
#[derive(Clone, Default)]
struct Pending {
    parcel: usize,
    /// Where an ASK said to send it.
    asking: Option<Arc<Server>>,
    was_resent: bool,
    batch: u32,
    /// How much of its batch must have been sent for it to have arrived whole.
    wire_end: usize,
}

type Queue = SmallVec<[Pending; 1]>;
type ServerBatches = SmallVec<[ServerBatch; 1]>;

struct Dispatch<'a> {
    client: &'a Client,
    bytes: &'a [u8],
    parcels: &'a [Parcel],
    conditions: Conditions,
    replies: &'a mut Replies,
    /// Where this call's results start in `replies`.
    first: usize,
    again: Queue,
}

impl Client {
    /// Appends one result for each parcel to `replies`. Parcels for one server keep their order.
    pub fn send(&self, bytes: &[u8], parcels: &[Parcel], conditions: Conditions, replies: &mut Replies) {
        let first = replies.results.len();
        replies.results.resize_with(first + parcels.len(), || Ok(Span::default()));
        let mut queue: Queue = (0..parcels.len()).map(|parcel| Pending { parcel, ..Pending::default() }).collect();
        let mut dispatch = Dispatch { client: self, bytes, parcels, conditions, replies, first, again: Queue::new() };
        for round in 0u32.. {
            dispatch.round(queue);
            queue = mem::take(&mut dispatch.again);
            if queue.is_empty() {
                return;
            }
            // The first repeats follow a redirect or a stale socket; later ones wait for a failover.
            let pause = round.checked_sub(2).map_or(Duration::ZERO, |slow| backoff(FIRST_PAUSE, slow, LONGEST_PAUSE));
            if Instant::now() + pause + SHORTEST_ROUND > conditions.deadline {
                return;
            }
            queue.sort_by_key(|pending| pending.parcel);
            std::thread::sleep(pause);
        }
    }
}

impl Dispatch<'_> {
    fn round(&mut self, mut queue: Queue) {
        let mut batches = ServerBatches::new();
        let mut unroutable: Option<(Place, Error)> = None;
        let is_cluster = self.client.topology.shards().is_none();
        let lookup = self.client.lookup(self.conditions.deadline);
        // The batch and db of the places last seen, so that a pipeline routes each place once.
        let mut seen = [(Place::MAX, 0, 0); SEEN];
        queue.retain_mut(|pending| {
            let parcel = &self.parcels[pending.parcel];
            let known = &mut seen[parcel.place as usize % SEEN];
            if known.0 == parcel.place && pending.asking.is_none() {
                self.load(pending, known.1, known.2, &mut batches);
                return true;
            }
            let route = match (&pending.asking, &unroutable) {
                (Some(server), _) => {
                    Ok(Route { server: Arc::clone(server), db: 0, connect_timeout: lookup.connect_timeout })
                }
                // A lookup that has just failed is not repeated for every command of a pipeline.
                (None, Some((place, error))) if is_cluster || *place == parcel.place => Err(error.clone()),
                (None, _) => self.client.topology.route(parcel.place, lookup),
            };
            match route {
                Ok(route) => {
                    let batch = batches.iter().position(|batch| batch.server == route.server).unwrap_or_else(|| {
                        let mut batch = ServerBatch::new(route.server, route.connect_timeout);
                        // The first batch is often the only one.
                        if batches.is_empty() {
                            batch.reserve(self.bytes.len().min(RESERVED_BYTES), self.parcels.len());
                        }
                        batches.push(batch);
                        batches.len() - 1
                    }) as u32;
                    if pending.asking.is_none() {
                        *known = (parcel.place, batch, route.db);
                    }
                    self.load(pending, batch, route.db, &mut batches);
                }
                Err(error) => {
                    self.replies.results[self.first + pending.parcel] = Err(error.clone());
                    unroutable = Some((parcel.place, error));
                    return false;
                }
            }
            true
        });

        let options =
            ExchangeOptions { blocks: self.conditions.blocks, ..ExchangeOptions::new(lookup.owner, lookup.deadline) };
        let batches = &mut batches[..];
        self.replies.signalled |= exchange(batches, options);

        let mut cursors: SmallVec<[(Span, usize); 1]> =
            batches.iter_mut().map(|batch| (self.replies.keep(mem::take(&mut batch.buffer)), 0)).collect();
        let (cursors, mut unanswered) = (&mut cursors[..], Vec::new());
        for pending in &queue {
            let (batch, (buffer, next)) = (&batches[pending.batch as usize], &mut cursors[pending.batch as usize]);
            let first = *next + usize::from(pending.asking.is_some());
            *next = first + self.parcels[pending.parcel].replies as usize;
            match (batch.replies.get(first), batch.replies.get(*next - 1)) {
                (Some(first), Some(last)) => self.answered(pending, batch, buffer.part(first.start, last.end)),
                _ => unanswered.push(pending.clone()),
            }
        }
        unanswered.sort_by_key(|pending| pending.batch);
        for group in unanswered.chunk_by(|one, other| one.batch == other.batch) {
            self.unanswered(group, &batches[group[0].batch as usize]);
        }
        if !self.again.is_empty() && queue.len() > 1 {
            self.keep_order(&queue);
        }
    }

    /// A command that is sent again must not overtake, or be overtaken by, a later one for its place. Behind a
    /// write that has run, it keeps its error; reads behind it are sent again with it.
    #[cold]
    fn keep_order(&mut self, sent: &[Pending]) {
        let parcels = self.parcels;
        let repeated: HashSet<usize> = self.again.iter().map(|pending| pending.parcel).collect();
        let done = || sent.iter().map(|pending| pending.parcel).filter(|parcel| !repeated.contains(parcel));
        let last_write: HashMap<Place, usize> =
            done().filter(|&index| !parcels[index].is_read).map(|index| (parcels[index].place, index)).collect();
        let mut first_repeat: HashMap<Place, usize> = HashMap::new();
        self.again.retain(|pending| {
            let place = parcels[pending.parcel].place;
            // An ASK about one key says that it has left the node, so no later command can have found it there.
            if pending.asking.is_some() && !parcels[pending.parcel].has_several_keys {
                return true;
            }
            let is_in_time = last_write.get(&place).is_none_or(|&write| write < pending.parcel);
            if is_in_time {
                first_repeat
                    .entry(place)
                    .and_modify(|first| *first = pending.parcel.min(*first))
                    .or_insert(pending.parcel);
            }
            is_in_time
        });
        let stale = done().filter(|&index| first_repeat.get(&parcels[index].place).is_some_and(|&first| first < index));
        self.again.extend(stale.map(|parcel| Pending { parcel, was_resent: true, ..Pending::default() }));
    }

    #[inline(always)]
    fn load(&self, pending: &mut Pending, index: u32, db: u32, batches: &mut [ServerBatch]) {
        let (parcel, batch) = (&self.parcels[pending.parcel], &mut batches[index as usize]);
        if parcel.replies > 1 || self.conditions.claim != Claim::Any {
            batch.transacts = true;
            // An EXEC on a socket that holds another's WATCH would end that WATCH.
            batch.claim = if self.conditions.claim == Claim::Any { Claim::Unpinned } else { self.conditions.claim };
        }
        batch.writes |= !parcel.is_read;
        batch.personalizes = self.conditions.personalizes;
        batch.select(db);
        if pending.asking.is_some() {
            batch.push(ASKING, 1);
        }
        pending.batch = index;
        pending.wire_end = batch.push(&self.bytes[parcel.wire.clone()], parcel.replies as usize);
    }

    fn is_tied_to_a_socket(&self) -> bool {
        matches!(self.conditions.claim, Claim::Pinned(_))
    }

    #[inline(always)]
    fn answered(&mut self, pending: &Pending, batch: &ServerBatch, span: Span) {
        self.replies.results[self.first + pending.parcel] = Ok(span);
        if !batch.has_errors {
            return;
        }
        let reply = self.replies.at(span);
        // A transaction ran exactly when EXEC gave an array. If it did not, its first error says why.
        let line = match self.parcels[pending.parcel].replies {
            1 => reply.error(),
            _ => reply.sequence().last().and_then(Reply::error).and_then(|_| reply.sequence().find_map(Reply::error)),
        };
        if let Some(line) = line.map(|line| line.0.to_vec()) {
            self.refused(pending.clone(), batch, ErrorLine(&line));
        }
    }

    #[cold]
    fn refused(&mut self, pending: Pending, batch: &ServerBatch, line: ErrorLine<'_>) {
        let parcel = &self.parcels[pending.parcel];
        let topology = &self.client.topology;
        let redirect = match topology {
            _ if matches!(line.code(), ErrorCode::ReadOnly | ErrorCode::Unblocked) => {
                let in_script = line.is_from_inside_script();
                (topology.doubt(parcel.place, &batch.server) && !in_script).then_some(Redirect::Later)
            }
            Topology::Cluster(cluster) => cluster.redirect(line, &batch.server),
            Topology::Shards(_) => None,
        };
        match redirect {
            Some(_) if self.is_tied_to_a_socket() => {}
            Some(Redirect::Ask(server)) => self.again.push(Pending { asking: Some(server), ..pending }),
            Some(Redirect::Moved | Redirect::Later) => self.again.push(Pending { asking: None, ..pending }),
            None if self.client.options().proxy && line.is_backend_failure() => {
                let failure = Failure { cause: Cause::Lost, detail: format!("behind the proxy: {}", line.text()) };
                let error = failure.error(&topology.name(parcel.place), !parcel.is_read);
                self.replies.results[self.first + pending.parcel] = Err(error);
            }
            None => {}
        }
    }

    /// Settles the parcels of a failed batch that got no reply.
    #[cold]
    fn unanswered(&mut self, group: &[Pending], batch: &ServerBatch) {
        let failure = batch.failure.clone().unwrap_or(Failure { cause: Cause::Lost, detail: "no reply".to_owned() });
        let is_sent_write = |pending: &Pending| pending.wire_end <= batch.sent && !self.parcels[pending.parcel].is_read;
        // Repeating even a read would put it after a write that it came before.
        let may_repeat = !group.iter().any(is_sent_write) && !self.is_tied_to_a_socket();
        let mut errors: Vec<(Place, bool, Error)> = Vec::new();
        let mut may_move = false;
        for pending in group {
            // In a Cluster all of a batch's slots have one name.
            let place =
                self.parcels[if self.client.topology.shards().is_some() { pending } else { &group[0] }.parcel].place;
            let is_unknown = is_sent_write(pending);
            let known = errors.iter().find(|known| (known.0, known.1) == (place, is_unknown));
            let error = known.map(|known| known.2.clone()).unwrap_or_else(|| {
                let name = pending
                    .asking
                    .as_ref()
                    .map_or_else(|| self.client.topology.name(place), |node| node.host.to_string());
                let error = failure.error(&name, is_unknown);
                if matches!(error.kind(), ErrorKind::Connection | ErrorKind::OutcomeUnknown) {
                    may_move = self.client.topology.doubt(place, &batch.server);
                }
                errors.push((place, is_unknown, error.clone()));
                error
            });
            self.replies.results[self.first + pending.parcel] = Err(error);
            let was_sent = pending.wire_end <= batch.sent;
            let repeats = match failure.cause {
                Cause::Lost => !pending.was_resent || (may_move && !was_sent),
                Cause::Unreached => may_move,
                _ => false,
            };
            if may_repeat && repeats {
                let was_resent = pending.was_resent || was_sent || !may_move;
                self.again.push(Pending { asking: None, was_resent, ..pending.clone() });
            }
        }
    }
}
