//! Decides where each request goes, before anything is sent.

use std::ops::Range;

use smallvec::SmallVec;

use super::colocate::{Colocator, PlacedKey};
use super::rename::{self, RenameMethod};
use super::sender::Part;
use super::watch::Watch;
use super::{CallOptions, Executor, proxy};
use crate::command::{Access, Batch, Keys, Merge, Move, Place, Request, Routing, Words};
use crate::error::{Error, ErrorKind, Result};
use crate::net::Pin;
use crate::resp::encode;
use crate::system::signals::HeldSignals;

/// Room for the framing of a command and of its name.
const LONGEST_HEADERS: usize = 48;

/// The parts of a batch. Most requests are one part, whose reply is their outcome. Each other request has a special
/// `Handling`.
#[derive(Default)]
pub struct Plan {
    pub parts: SmallVec<[Part; 1]>,
    pub handlings: Vec<Handling>,
    /// The commands that the planner has written. A part's `wire` addresses them as if they followed the batch's bytes.
    pub rewritten: Vec<u8>,
    pub changes_connection_state: bool,
    /// The place of the last request that had exactly one key.
    pub last_place: Option<Place>,
    /// Set if a request blocks. Signals are held from the start, so that an early one still ends that request's wait.
    pub signals: Option<Box<HeldSignals>>,
}

impl Plan {
    /// Fills an empty plan, and appends the commands that it has written to the batch's bytes. It uses up the watches
    /// of the batch's transactions.
    #[inline(always)]
    pub fn fill(&mut self, executor: &Executor, batch: &mut Batch, options: &CallOptions<'_>) -> Result<()> {
        self.signals = batch.blocks.then(|| Box::new(HeldSignals::hold()));
        Planner { executor, batch, options }.fill(self)?;
        if !self.rewritten.is_empty() {
            batch.bytes.append(&mut self.rewritten);
        }
        Ok(())
    }

    /// Returns the part at `position`, with its requests and its special handling.
    pub fn planned_part(&self, position: usize) -> PlannedPart<'_> {
        let part = &self.parts[position];
        let next_handling =
            self.handlings.get(self.handlings.partition_point(|handling| handling.parts.end <= position));
        let Some(handling) = next_handling.filter(|handling| handling.parts.contains(&position)) else {
            let request = part.request as usize;
            return PlannedPart { part, requests: request..request + 1, handling: None, keys: None };
        };
        let keys = match &handling.kind {
            HandlingKind::Merge(_, keys_by_part) => {
                keys_by_part.get(position - handling.parts.start).map(Vec::as_slice)
            }
            _ => None,
        };
        PlannedPart { part, requests: handling.requests.clone(), handling: Some(handling), keys }
    }
}

/// A part, with the requests that it was made of.
pub struct PlannedPart<'a> {
    pub part: &'a Part,
    /// Positions in the batch. There are several only for a transaction.
    pub requests: Range<usize>,
    pub handling: Option<&'a Handling>,
    /// For a request that was split: the positions of this part's keys among the request's keys.
    pub keys: Option<&'a [u32]>,
}

/// What a request or a transaction needs, other than being sent as one part.
pub struct Handling {
    pub kind: HandlingKind,
    /// Positions in the batch.
    pub requests: Range<usize>,
    /// Positions in the plan.
    pub parts: Range<usize>,
}

pub enum HandlingKind {
    /// The request has no part, because it was given an empty list.
    Skip,
    /// The replies of several parts are merged. For each part, the list has the positions of its keys in the request.
    Merge(Merge, Vec<Vec<u32>>),
    /// A transaction, with the pin of the connection that holds its WATCH.
    Transaction(Option<Pin>),
    /// A transaction that has no part, because the keys that it watched have moved to another shard.
    AbortedTransaction,
    /// A blocking command, with the position of its timeout among its arguments.
    Block(usize),
    /// A rename or a copy from the part's place to this place.
    MoveBetweenShards(Move, Place),
    /// A RENAME, on a server that is not yet known to allow that command.
    TrialRename(Move),
    /// An EVALSHA of one of the extension's scripts, which the server may not have.
    Script,
}

/// Returns the whole plan of a batch that is one request with one key, as most batches are. `None` for any other batch.
#[inline(always)]
pub fn single_part(executor: &Executor, batch: &Batch, options: &CallOptions<'_>) -> Option<Part> {
    let [request] = &batch.requests[..] else { return None };
    if !batch.transactions.is_empty() || !executor.capabilities().answers_any_command {
        return None;
    }
    let place = executor.locator(options.binding).place_of(batch.sole_key(request)?);
    Some(Part::new(request.wire.clone(), place, request.access))
}

pub struct Planner<'a> {
    pub executor: &'a Executor,
    pub batch: &'a Batch,
    pub options: &'a CallOptions<'a>,
}

impl Planner<'_> {
    pub fn fill(&self, plan: &mut Plan) -> Result<()> {
        plan.parts.reserve(self.batch.requests.len());
        let mut next = 0;
        for transaction in &self.batch.transactions {
            self.add_requests(next..transaction.start, plan)?;
            self.add_transaction(transaction.clone(), plan)?;
            next = transaction.end;
        }
        self.add_requests(next..self.batch.requests.len(), plan)
    }

    fn add_requests(&self, mut indexes: Range<usize>, plan: &mut Plan) -> Result<()> {
        loop {
            if self.executor.capabilities().answers_any_command {
                indexes.start += self.add_single_key_requests(indexes.clone(), plan);
            }
            let Some(index) = indexes.next() else { return Ok(()) };
            self.add_request(index, plan)?;
        }
    }

    /// Adds requests as long as they only have to be sent to the place of their one key, and returns their number. This
    /// is the fast path of a pipeline.
    fn add_single_key_requests(&self, indexes: Range<usize>, plan: &mut Plan) -> usize {
        let locator = self.executor.locator(self.options.binding);
        let parts_before = plan.parts.len();
        for (request, index) in self.batch.requests[indexes.clone()].iter().zip(indexes) {
            let Some(key) = self.batch.sole_key(request) else { break };
            let part = Part::new(request.wire.clone(), locator.place_of(key), request.access);
            plan.parts.push(Part { request: index as u32, ..part });
        }
        if let Some(last) = plan.parts[parts_before..].last() {
            plan.last_place = Some(last.place);
        }
        plan.parts.len() - parts_before
    }

    fn add_request(&self, index: usize, plan: &mut Plan) -> Result<()> {
        let request = &self.batch.requests[index];
        let first_part = plan.parts.len();
        proxy::check(self.executor, self.batch, request, self.options)?;
        plan.changes_connection_state |= request.changes_connection_state;
        let kind = match (request.routing, self.options.binding) {
            (Routing::Nowhere, _) => Some(HandlingKind::Skip),
            (Routing::At(place), _) => self.add_whole(index, place, plan),
            (Routing::EveryShard(_) | Routing::OneServer, Some(_)) => self.add_whole(index, self.keyless_place(), plan),
            (Routing::EveryShard(merge), None) => self.add_to_every_shard(request, merge, plan)?,
            (Routing::OneServer, None) if self.executor.topology.has_one_database() => self.add_whole(index, 0, plan),
            (Routing::OneServer, None) => {
                let name = self.batch.printable_name(request);
                return Err(Error::refused(format!(
                    "{name} is about one server: call it on redis($key) or on one of nodes()"
                )));
            }
            (Routing::Split(merge), _) => self.add_split(index, merge, plan),
            (Routing::Move(kind), _) => self.add_move(request, kind, plan)?,
            (Routing::Keys, _) => {
                let place = self.colocator().place_of_request(self.batch, request, None)?;
                self.add_whole(index, place.unwrap_or(self.keyless_place()), plan)
            }
        };
        for part in &mut plan.parts[first_part..] {
            part.request = index as u32;
        }
        if let Some(kind) = kind {
            plan.handlings.push(Handling { kind, requests: index..index + 1, parts: first_part..plan.parts.len() });
        }
        Ok(())
    }

    fn colocator(&self) -> Colocator<'_> {
        Colocator { executor: self.executor, binding: self.options.binding }
    }

    fn keyless_place(&self) -> Place {
        self.executor.locator(self.options.binding).keyless_place()
    }

    /// Adds the request as one part. Like the other `add_` functions, returns the kind of its special handling if it
    /// needs one.
    fn add_whole(&self, index: usize, place: Place, plan: &mut Plan) -> Option<HandlingKind> {
        let request = &self.batch.requests[index];
        let key_count = self.batch.keys(request).take(2).count();
        let part = Part::new(request.wire.clone(), place, request.access);
        plan.parts.push(Part { has_several_keys: key_count > 1, ..part });
        if key_count == 1 {
            plan.last_place = Some(place);
        }
        match self.batch.timeout_position(request) {
            Some(position) => Some(HandlingKind::Block(position)),
            None if self.batch.script(index).is_some() => Some(HandlingKind::Script),
            None => None,
        }
    }

    fn add_to_every_shard(&self, request: &Request, merge: Merge, plan: &mut Plan) -> Result<Option<HandlingKind>> {
        let topology = &self.executor.topology;
        let places = match topology.shards() {
            // Such a result has one element for each entry of the shard list, as `nodes()` has.
            Some(shards) if merge == Merge::ByShard => shards.listed_places().into(),
            _ => topology.every_place(self.executor.route_context(self.options.deadline))?,
        };
        plan.parts.extend(places.iter().map(|&place| Part::new(request.wire.clone(), place, request.access)));
        Ok(Some(HandlingKind::Merge(merge, Vec::new())))
    }

    /// Adds a part for each group of keys that can be sent in one command.
    fn add_split(&self, index: usize, merge: Merge, plan: &mut Plan) -> Option<HandlingKind> {
        let request = &self.batch.requests[index];
        let groups = self.colocator().split(self.batch.keys(request));
        match &groups[..] {
            [] => return Some(HandlingKind::Skip),
            [(place, _)] => return self.add_whole(index, *place, plan),
            _ => {}
        }
        let name = self.batch.name(request);
        let arguments = self.batch.arguments(request);
        // The number of arguments for each key: 1 in MGET, 2 in MSET.
        let width = request.spec.keys.width();
        plan.parts.reserve(groups.len());
        plan.rewritten.reserve(request.wire.len() + groups.len() * (name.len() + LONGEST_HEADERS));
        for (place, keys) in &groups {
            let wire = self.rewrite(plan, |out| {
                encode::array(out, 1 + keys.len() * width);
                encode::bulk(out, name);
                for &key in keys {
                    let first = key as usize * width;
                    out.extend_from_slice(arguments.encoded(first..first + width));
                }
            });
            plan.parts.push(Part { has_several_keys: keys.len() > 1, ..Part::new(wire, *place, request.access) });
        }
        Some(HandlingKind::Merge(merge, groups.into_iter().map(|(_, keys)| keys).collect()))
    }

    /// Adds a RENAME, a RENAMENX or a COPY.
    fn add_move(&self, request: &Request, kind: Move, plan: &mut Plan) -> Result<Option<HandlingKind>> {
        let arguments = self.batch.arguments(request);
        let locator = self.executor.locator(self.options.binding);
        let from = locator.place_of(arguments.key(0));
        let to = locator.place_of(arguments.key(1));
        let part = |wire| Part { has_several_keys: true, ..Part::new(wire, from, Access::Write) };
        if self.colocator().place_of_request(self.batch, request, None).is_err() {
            if arguments.options(2, &["DB"]).next().is_some() {
                return Err(Error::new(ErrorKind::CrossShard, "COPY with the DB option needs both keys on one shard"));
            }
            plan.parts.push(part(request.wire.clone()));
            return Ok(Some(HandlingKind::MoveBetweenShards(kind, to)));
        }
        // If the server refuses a lone RENAME, the script can be sent afterwards. In a pipeline that would be too late.
        let is_alone = self.batch.requests.len() == 1 && !self.executor.topology.awaits_handover();
        if is_alone && rename::known_method(self.executor, from, kind, self.options.deadline).is_none() {
            plan.parts.push(part(request.wire.clone()));
            return Ok(Some(HandlingKind::TrialRename(kind)));
        }
        let wire = self.rewrite(plan, |out| self.write_request(request, from, out));
        plan.parts.push(part(wire));
        Ok(None)
    }

    /// Adds one part that holds MULTI, the requests at `indexes`, and EXEC.
    fn add_transaction(&self, indexes: Range<usize>, plan: &mut Plan) -> Result<()> {
        let requests = &self.batch.requests[indexes.clone()];
        let sent_requests = requests.iter().filter(|request| request.routing != Routing::Nowhere);
        let mut watch = None;
        if let Some(watches) = self.options.watches {
            watches.update_after_handover(self.executor);
            watch = watches.take_own(self.options.binding);
        }
        let place = self.place_of_transaction(sent_requests.clone(), watch.as_ref())?;
        plan.changes_connection_state |= sent_requests.clone().any(|request| request.changes_connection_state);
        if let (None, Some(watches)) = (&watch, self.options.watches) {
            watch = watches.take_at(&self.executor.topology, place);
        }

        let first_part = plan.parts.len();
        if watch.as_ref().is_some_and(|watch| watch.has_moved) {
            let parts = first_part..first_part;
            plan.handlings.push(Handling { kind: HandlingKind::AbortedTransaction, requests: indexes, parts });
            return Ok(());
        }
        let wire = self.rewrite(plan, |out| {
            encode::command(out, &[b"MULTI"]);
            for request in sent_requests.clone() {
                self.write_request(request, place, out);
            }
            encode::command(out, &[b"EXEC"]);
        });
        let has_write = sent_requests.clone().any(|request| request.access == Access::Write);
        let access = if has_write { Access::Write } else { Access::Unrepeatable };
        plan.parts.push(Part {
            request: indexes.start as u32,
            replies: sent_requests.count() as u32 + 2,
            has_several_keys: true,
            ..Part::new(wire, place, access)
        });
        let kind = HandlingKind::Transaction(watch.map(|watch| watch.pin));
        plan.handlings.push(Handling { kind, requests: indexes, parts: first_part..first_part + 1 });
        Ok(())
    }

    /// Returns the one place of the watched keys and of the keys of `requests`.
    fn place_of_transaction<'r>(
        &self,
        requests: impl Iterator<Item = &'r Request>,
        watch: Option<&Watch>,
    ) -> Result<Place> {
        let mut first_key = watch.map(|watch| PlacedKey { place: watch.place, key: &watch.key });
        let mut chosen_place = None;
        for request in requests {
            self.check_for_transaction(request)?;
            let place = self.colocator().place_of_request(self.batch, request, first_key);
            let place = place.map_err(|error| error.about("multi()"))?;
            if let (None, Some(place), Some(key)) = (first_key, place, self.batch.keys(request).next()) {
                first_key = Some(PlacedKey { place, key: key.full });
            }
            chosen_place = chosen_place.or(request.routing.chosen_place());
        }
        Ok(first_key.map(|first| first.place).or(chosen_place).unwrap_or(self.keyless_place()))
    }

    /// Refuses a request with no key, unless there is only one server that the transaction can go to.
    fn check_for_transaction(&self, request: &Request) -> Result<()> {
        let is_about_servers =
            request.spec.keys == Keys::None || matches!(request.routing, Routing::OneServer | Routing::EveryShard(_));
        let is_placed = self.options.binding.is_some()
            || self.executor.topology.has_one_database()
            || request.routing.chosen_place().is_some();
        if is_about_servers && !is_placed && request.spec.routing != Routing::EveryShard(Merge::Echo) {
            let name = self.batch.printable_name(request);
            let message = format!("{name} has no key, and a transaction runs on one shard: use redis($key)->multi()");
            return Err(Error::new(ErrorKind::CrossShard, message));
        }
        Ok(())
    }

    /// Writes the request as it is, unless it is a rename that must go by script.
    fn write_request(&self, request: &Request, place: Place, out: &mut Vec<u8>) {
        let arguments = self.batch.arguments(request);
        let deadline = self.options.deadline;
        match request.routing {
            Routing::Move(kind)
                if rename::find_method(self.executor, place, kind, arguments.at(0), deadline)
                    == RenameMethod::Script =>
            {
                rename::write_script(out, kind, arguments);
            }
            _ => out.extend_from_slice(&self.batch.bytes[request.wire.clone()]),
        }
    }

    /// Appends a command to `plan.rewritten`, and returns its range for a part's `wire`.
    fn rewrite(&self, plan: &mut Plan, write: impl FnOnce(&mut Vec<u8>)) -> Range<usize> {
        let start = self.batch.bytes.len() + plan.rewritten.len();
        write(&mut plan.rewritten);
        start..self.batch.bytes.len() + plan.rewritten.len()
    }
}
