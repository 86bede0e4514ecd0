//! Sends a batch. Commands travel together, except those that must see the ones before them finished.

use std::mem;
use std::ops::Range;
use std::time::Instant;

use smallvec::SmallVec;

use super::merge::merge;
use super::plan::{Part, Target};
use super::results::{Answer, Results, Transaction};
use super::{Batch, Handle};
use crate::command::{Merge, Move, Request, Routing, Shape};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Conditions, Parcel, Replies, Span};
use crate::recipes::rename::{End, LocalRename, copy_across, rename_across};
use crate::resp::{Item, encode};
use crate::routing::Place;
use crate::transport::{Claim, Pin};

/// A request or a transaction, and where it goes.
enum Step {
    Request(usize, Target),
    Transaction(Range<usize>, Place, Option<Pin>),
}

struct Run<'a> {
    handle: &'a Handle,
    results: Results,
    deadline: Instant,
    /// It is a single call, so a refused native rename can simply be followed by the script.
    is_direct: bool,
    /// Commands that were written for this run. They count as standing after the batch's own bytes.
    extra: Vec<u8>,
    parcels: Vec<Parcel>,
    personalizes: bool,
}

impl Handle {
    #[inline]
    pub(super) fn run(&self, batch: Batch, is_direct: bool) -> Result<Results> {
        let deadline = self.client.deadline();
        if batch.transactions.is_empty() && batch.requests.iter().all(|request| batch.plain_key(request).is_some()) {
            self.bring_keys(&batch, deadline)?;
            return Ok(self.run_simple(batch, deadline));
        }
        self.run_any(batch, is_direct, deadline)
    }

    /// Nearly every call and pipeline: each request is one parcel, and needs no plan.
    #[inline]
    fn run_simple(&self, batch: Batch, deadline: Instant) -> Results {
        let mut results = Results::new(batch);
        let Results { encoded, replies, answers, .. } = &mut results;
        let parcel = |request: &Request| {
            let place = encoded.keys(request).next().map_or(0, |key| self.place_of(key));
            Parcel::new(request.wire.clone(), place, request.access == crate::command::Access::Read)
        };
        let parcels: SmallVec<[Parcel; 1]> = encoded.requests.iter().map(parcel).collect();
        self.current.set(parcels.last().map(|parcel| parcel.place).or(self.current.get()));
        self.client.send(&encoded.bytes, &parcels, Conditions::until(deadline), replies);
        answers.extend(
            parcels
                .iter()
                .zip(mem::take(&mut replies.results))
                .map(|(parcel, result)| Answer { place: parcel.place, result }),
        );
        results
    }

    #[inline(never)]
    fn run_any(&self, batch: Batch, is_direct: bool, deadline: Instant) -> Result<Results> {
        let mut steps: Vec<Step> = Vec::with_capacity(batch.requests.len());
        let (mut transactions, mut next) = (batch.transactions.iter().peekable(), 0);
        while next < batch.requests.len() || transactions.peek().is_some() {
            if let Some(range) = transactions.next_if(|range| range.start == next) {
                let own = self.take_own_watch();
                let place = self.place_of_transaction(&batch, &batch.requests[range.clone()], own.as_ref())?;
                let watch = own.or_else(|| self.take_watch_at(place));
                steps.push(Step::Transaction(range.clone(), place, watch.map(|watch| watch.pin)));
                next = range.end;
            } else {
                steps.push(Step::Request(next, self.target(&batch, &batch.requests[next], deadline)?));
                next += 1;
            }
        }
        self.bring_keys(&batch, deadline)?;
        let results = Results::new(batch);
        let mut run = Run {
            handle: self,
            results,
            deadline,
            is_direct,
            extra: Vec::new(),
            parcels: Vec::with_capacity(steps.len()),
            personalizes: false,
        };
        run.steps(&steps);
        Ok(run.results)
    }
}

impl Run<'_> {
    #[inline]
    fn steps(&mut self, steps: &[Step]) {
        let mut first = 0;
        for (position, step) in steps.iter().enumerate() {
            let runs_alone = match step {
                Step::Transaction(.., pin) => pin.is_some(),
                Step::Request(index, target) => {
                    matches!(target, Target::Across(..))
                        || (self.results.encoded.requests[*index]
                            .spec
                            .timeout
                            .and_then(|timeout| {
                                timeout.position(self.results.encoded.arguments(&self.results.encoded.requests[*index]))
                            })
                            .is_some()
                            && matches!(target, Target::One(_)))
                }
            };
            if runs_alone {
                self.send(&steps[first..position], Claim::Any);
                self.alone(step);
                first = position + 1;
            } else {
                self.load(step);
            }
        }
        self.send(&steps[first..], Claim::Any);
    }

    fn alone(&mut self, step: &Step) {
        match *step {
            Step::Transaction(.., Some(ref pin)) => {
                self.load(step);
                self.send(std::slice::from_ref(step), Claim::Pinned(pin.id()));
                // Only an EXEC that was understood is sure to have ended the watch.
                if self.results.transactions.last().is_some_and(|done| self.results.reached_exec(done)) {
                    pin.lift();
                }
            }
            Step::Request(index, Target::Across(kind, from, to)) => {
                let result = self.across(index, kind, [from, to]);
                self.results.answers.push(Answer { place: from, result });
            }
            Step::Request(index, Target::One(place)) => {
                let started = Instant::now();
                let reply = self.handle.block(&self.results.encoded, &self.results.encoded.requests[index], place);
                self.deadline += started.elapsed();
                let result = reply.map(|bytes| self.results.replies.keep(bytes));
                self.results.answers.push(Answer { place, result });
            }
            _ => {}
        }
    }

    fn across(&mut self, index: usize, kind: Move, places: [Place; 2]) -> Result<Span> {
        let (encoded, request, client) =
            (&self.results.encoded, &self.results.encoded.requests[index], &self.handle.client);
        let mut keys = encoded.keys(request);
        let [source, target] =
            places.map(|place| End { key: keys.next().map(|key| key.full.to_vec()).unwrap_or_default(), place });
        drop(keys);
        let moved = match kind {
            Move::Copy => {
                copy_across(client, &source, &target, encoded.arguments(request).iter().len() > 2, self.deadline)
            }
            _ => rename_across(client, source, target, kind == Move::RenameNx, self.deadline),
        };
        let mut reply = Vec::new();
        match moved {
            Ok(moved) => encode::int(&mut reply, moved.into()),
            Err(error) if error.reply().is_some_and(|line| line.is_soft()) => {
                let is_missing = error.code() == Some(crate::resp::ErrorCode::NoSuchKey);
                encode::error(&mut reply, if is_missing { b"ERR no such key" } else { error.message().as_bytes() });
            }
            Err(error) => return Err(error),
        }
        Ok(self.results.replies.keep(reply))
    }

    /// Adds the step's parcels.
    fn load(&mut self, step: &Step) {
        match step {
            Step::Request(index, Target::One(place)) => {
                let wire = self.wire(*index, *place);
                self.add(wire, *place, *index);
            }
            Step::Request(index, Target::Many(_, parts)) => parts
                .iter()
                .zip(self.part_wires(*index, parts))
                .for_each(|(part, wire)| self.add(wire, part.place, *index)),
            Step::Request(..) => {}
            Step::Transaction(range, place, _) => {
                let mut whole = encode::packed(&[b"MULTI"]);
                let mut replies = 2;
                for index in range.clone() {
                    let request = &self.results.encoded.requests[index];
                    if request.routing != Routing::Nowhere {
                        self.personalizes |= request.personalizes;
                        let (wire, base) = (self.wire(index, *place), self.results.encoded.bytes.len());
                        whole.extend_from_slice(match wire.start.checked_sub(base) {
                            Some(start) => &self.extra[start..],
                            None => &self.results.encoded.bytes[wire],
                        });
                        replies += 1;
                    }
                }
                encode::command(&mut whole, &[b"EXEC"]);
                let wire = self.write(|out| out.append(&mut whole));
                self.parcels.push(Parcel { wire, place: *place, replies, is_read: false, has_several_keys: true });
            }
        }
    }

    #[inline(always)]
    fn add(&mut self, wire: Range<usize>, place: Place, index: usize) {
        let request = &self.results.encoded.requests[index];
        self.personalizes |= request.personalizes;
        let has_several_keys = self.results.encoded.keys(request).count() > 1;
        self.parcels.push(Parcel {
            has_several_keys,
            ..Parcel::new(wire, place, request.access == crate::command::Access::Read)
        });
    }

    fn write(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Range<usize> {
        let (base, start) = (self.results.encoded.bytes.len(), self.extra.len());
        write(&mut self.extra);
        base + start..base + self.extra.len()
    }

    fn local_rename(&self, index: usize, place: Place) -> Option<LocalRename<'_>> {
        let Routing::Move(kind @ (Move::Rename | Move::RenameNx)) = self.results.encoded.requests[index].routing else {
            return None;
        };
        Some(LocalRename { client: &self.handle.client, place, is_nx: kind == Move::RenameNx, deadline: self.deadline })
    }

    /// The request's own bytes, unless it is a rename that must go by script.
    fn wire(&mut self, index: usize, place: Place) -> Range<usize> {
        let (encoded, request) = (&self.results.encoded, &self.results.encoded.requests[index]);
        let Some(rename) = self.local_rename(index, place) else { return request.wire.clone() };
        let keys: Vec<&[u8]> = encoded.keys(request).map(|key| key.full).collect();
        // Where the server cannot be asked, the script is the way that works either way.
        let needs_script = match rename.needs_script() {
            Ok(None) if self.is_direct => false,
            Ok(None) => rename.probe(keys[0]).unwrap_or(true),
            known => known.ok().flatten().unwrap_or(true),
        };
        if !needs_script {
            return request.wire.clone();
        }
        let mut script = Vec::new();
        rename.write_script(&mut script, keys[0], keys[1]);
        self.write(|out| out.append(&mut script))
    }

    fn part_wires(&mut self, index: usize, parts: &[Part]) -> Vec<Range<usize>> {
        let (encoded, request) = (&self.results.encoded, &self.results.encoded.requests[index]);
        let key_count = encoded.keys(request).count();
        if key_count == 0 {
            return vec![request.wire.clone(); parts.len()];
        }
        let words: Vec<&[u8]> = [encoded.name(request)].into_iter().chain(encoded.arguments(request).iter()).collect();
        let (width, out) = ((words.len() - 1) / key_count, &mut self.extra);
        let write = |part: &Part| {
            let start = out.len();
            encode::array(out, 1 + part.keys.len() * width);
            encode::bulk(out, words[0]);
            let own = part.keys.iter().flat_map(|&key| &words[1 + key as usize * width..][..width]);
            own.for_each(|word| encode::bulk(out, word));
            encoded.bytes.len() + start..encoded.bytes.len() + out.len()
        };
        parts.iter().map(write).collect()
    }

    /// Sends the parcels of `steps`, which have all been loaded, and notes their answers.
    #[inline]
    fn send(&mut self, steps: &[Step], claim: Claim) {
        let Results { encoded, replies, .. } = &mut self.results;
        encoded.bytes.append(&mut self.extra);
        replies.results.clear();
        if !self.parcels.is_empty() {
            let conditions = Conditions { claim, personalizes: self.personalizes, ..Conditions::until(self.deadline) };
            self.handle.client.send(&encoded.bytes, &self.parcels, conditions, replies);
            self.parcels.clear();
        }
        let mut sent = mem::take(&mut replies.results).into_iter();
        let mut next = || sent.next().unwrap_or_else(|| Err(Error::refused("the command was not sent")));
        for step in steps {
            match step {
                Step::Request(index, Target::One(place)) => self.answer(*index, *place, next()),
                Step::Request(index, Target::Many(how, parts)) => {
                    let spans: Vec<_> = parts.iter().map(|_| next()).collect();
                    let is_read = self.results.encoded.requests[*index].access == crate::command::Access::Read;
                    let merged = merge(&self.handle.client, *how, is_read, parts, &spans, &self.results.replies);
                    if *how == Merge::ByShard {
                        self.results.encoded.requests[*index].shape = Shape::InfoByShard;
                    }
                    let result = merged.map(|bytes| self.results.replies.keep(bytes));
                    self.results.answers.push(Answer { place: parts.first().map_or(0, |part| part.place), result });
                }
                Step::Request(index, _) => self.answer_unsent(*index),
                Step::Transaction(range, place, _) => self.answer_transaction(range.clone(), *place, next()),
            }
        }
    }

    fn answer(&mut self, index: usize, place: Place, result: Result<Span>) {
        if let (Some(rename), Ok(span)) = (self.local_rename(index, place), &result) {
            let was_native = !matches!(rename.needs_script(), Ok(Some(true)));
            if was_native && rename.learn(self.results.replies.at(*span)).unwrap_or(false) && self.is_direct {
                let step = Step::Request(index, Target::One(place));
                self.is_direct = false;
                self.load(&step);
                return self.send(&[step], Claim::Any);
            }
        }
        self.results.answers.push(Answer { place, result });
    }

    /// A command with an empty list: `mget([])` gives `[]`, and the others false.
    fn answer_unsent(&mut self, index: usize) {
        let reply: &[u8] = if self.results.encoded.requests[index].spec.routing == Routing::Split(Merge::InKeyOrder) {
            b"*0\r\n"
        } else {
            b"$-1\r\n"
        };
        let result = Ok(self.results.replies.keep(reply.to_vec()));
        self.results.answers.push(Answer { place: 0, result });
    }

    fn answer_transaction(&mut self, requests: Range<usize>, place: Place, result: Result<Span>) {
        let sent = self.results.encoded.requests[requests.clone()]
            .iter()
            .filter(|request| request.routing != Routing::Nowhere)
            .count();
        let (mut spans, failure) = match result.and_then(|span| self.elements_of_exec(span, sent)) {
            Ok(Ok(spans)) => (spans.into_iter(), None),
            Ok(Err(span)) => (Vec::new().into_iter(), Some(Answer { place, result: Ok(span) })),
            Err(error) => (Vec::new().into_iter(), Some(Answer { place, result: Err(error) })),
        };
        for index in requests.clone() {
            match (self.results.encoded.requests[index].routing, &failure) {
                (Routing::Nowhere, _) | (_, Some(_)) => self.answer_unsent(index),
                _ => self.results.answers.push(Answer { place, result: Ok(spans.next().unwrap_or_default()) }),
            }
        }
        self.results.transactions.push(Transaction { requests, failure });
    }

    /// Each command's reply, or the one reply that says why none ran.
    fn elements_of_exec(&self, span: Span, count: usize) -> Result<std::result::Result<Vec<Span>, Span>> {
        let replies: &Replies = &self.results.replies;
        let all = replies.at(span);
        let exec = all.sequence().last().unwrap_or_default();
        match exec.item() {
            Item::Array(length) if length == count => {
                Ok(Ok(exec.elements().map(|element| span.narrowed(all, element)).collect()))
            }
            Item::NilArray | Item::Nil => Ok(Err(span.narrowed(all, exec))),
            Item::Error(_) => {
                Ok(Err(span.narrowed(all, all.sequence().find(|reply| reply.error().is_some()).unwrap_or(exec))))
            }
            _ => Err(Error::new(ErrorKind::OutcomeUnknown, "unexpected reply to EXEC")),
        }
    }
}
