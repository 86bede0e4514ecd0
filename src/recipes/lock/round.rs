//! One command to all of a lock's servers at once.

use std::time::Instant;

use smallvec::SmallVec;

use super::quorum::{Verdict, Vote, verdict};
use crate::error::{Error, ErrorKind};
use crate::resp::Item;
use crate::routing::{Lookup, Place, Shards, no_answer};
use crate::transport::{ExchangeOptions, ServerBatch, exchange};

/// How many replies a socket may owe before it is given no more locks. Releases get twice as many, so that
/// every SET on its way can be followed by one.
const MOST_OWED: usize = 64;

pub type Votes = SmallVec<[Vote; 8]>;

pub struct Round<'a> {
    pub servers: &'a Shards,
    pub lookup: Lookup<'a>,
    pub wire: &'a [u8],
    pub is_release: bool,
}

pub struct Tally {
    /// One for each server. None is pending: a late reply is no vote.
    pub votes: Votes,
    batches: Vec<ServerBatch>,
    unrouted: Vec<Error>,
}

impl Round<'_> {
    /// Returns as soon as `enough` says so.
    pub fn run(&self, enough: &dyn Fn(&[Vote]) -> bool) -> Tally {
        let count = self.servers.count();
        let (mut batches, mut unrouted) = (Vec::with_capacity(count as usize), Vec::new());
        let mut places: SmallVec<[Place; 8]> = SmallVec::new();
        for place in 0..count {
            // One silent Sentinel group must leave time for the other servers.
            let share = self.lookup.deadline.saturating_duration_since(Instant::now()) / count;
            match self.servers.route(place, Lookup { deadline: Instant::now() + share, ..self.lookup }) {
                Ok(route) if batches.iter().any(|batch: &ServerBatch| batch.server.host == route.server.host) => {
                    unrouted.push(Error::on_shard(ErrorKind::Lock, &route.server.host.to_string(), "listed twice"));
                }
                Ok(route) => {
                    let mut batch = ServerBatch::new(route.server, route.connect_timeout);
                    batch.writes = true;
                    batch.most_owed = if self.is_release { MOST_OWED * 2 } else { MOST_OWED };
                    batch.select(route.db);
                    batch.push(self.wire, 1);
                    batches.push(batch);
                    places.push(place);
                }
                Err(error) => unrouted.push(error),
            }
        }
        let read = |batches: &[ServerBatch], silent: Vote| {
            let mut votes = Votes::from_elem(Vote::Failed, count as usize);
            for (batch, &place) in batches.iter().zip(&places) {
                votes[place as usize] = vote(batch).unwrap_or(silent);
            }
            votes
        };
        let decided = |batches: &[ServerBatch]| enough(&read(batches, Vote::Pending));
        exchange(
            &mut batches,
            ExchangeOptions {
                decided: Some(&decided),
                ..ExchangeOptions::new(self.lookup.owner, self.lookup.deadline)
            },
        );
        for (_, &place) in batches.iter().zip(&places).filter(|(batch, _)| vote(batch) == Some(Vote::Failed)) {
            self.servers.doubt(place);
        }
        Tally { votes: read(&batches, Vote::Failed), batches, unrouted }
    }
}

fn vote(batch: &ServerBatch) -> Option<Vote> {
    batch.is_finished().then(|| match batch.reply(0).map(|reply| reply.item()) {
        Some(Item::Status(b"OK")) => Vote::Yes(1),
        Some(Item::Int(number @ 1..)) => Vote::Yes(number),
        Some(Item::Int(0) | Item::Nil) => Vote::No,
        _ => Vote::Failed,
    })
}

impl Tally {
    pub fn verdict(&self) -> Verdict {
        verdict(&self.votes).unwrap_or(Verdict::Unavailable)
    }

    pub fn count(&self, wanted: Vote) -> usize {
        self.votes.iter().filter(|&&vote| vote == wanted).count()
    }

    /// What went wrong with each server that gave no vote.
    pub fn failures(&self) -> String {
        // A server that was still to answer when the result was known is not a cause, unless none other is.
        let failed = |silent_too: bool| {
            let batches =
                self.batches.iter().filter(|batch| vote(batch).map_or(silent_too, |vote| vote == Vote::Failed));
            self.unrouted
                .iter()
                .cloned()
                .chain(batches.map(|batch| no_answer(batch, "unexpected reply")))
                .collect::<Vec<_>>()
        };
        let mut causes = failed(false);
        if causes.len() * 2 < self.votes.len() {
            causes = failed(true);
        }
        format!("no quorum of servers answered: {}", Error::join(&causes).as_ref().map_or("", Error::message))
    }
}
