//! The journalled move, as a state machine for each key, so that many can share their round trips.
//!
//! A value lands only while its ticket at the destination is pending, and is put back only once that ticket is
//! gone or can no longer be used. A ticket that is done outlives its journal entry. So at most one of the two
//! happens, whoever stalls or dies.

use std::mem;
use std::time::{Duration, Instant};

use super::journal::{JOURNAL, JournalEntry, PARKED, Purpose, TICKETS};
use super::scripts::{FETCH, FINISH, LAND, OPEN, PUT_BACK, RETIRE, TAKE};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::exec::{Calls, Client};
use crate::resp::Reply;
use crate::routing::Place;
use crate::runtime;
use crate::system::millis;

/// The most time past the deadline that undoing a failed move may take.
const OVERTIME: Duration = Duration::from_secs(1);
/// How many other moves a rename looks at, to settle those that were abandoned.
const SAMPLE: &[u8] = b"8";

#[derive(Clone)]
pub enum Outcome {
    Moved,
    /// It landed, and another client did the rest.
    MovedByAnother,
    Missing,
    /// The destination exists and was kept.
    Exists,
    TooLarge(i64),
    /// The key is already on its way, under this journal entry.
    Busy(Vec<u8>),
    Restored,
    Parked(Vec<u8>),
    /// It did not land by this client's hand, and is no longer journalled.
    Gone,
    /// It takes a client with its writer's shard list to settle it.
    Foreign,
}

/// A value on its way through the client.
pub struct Dump {
    pub dump: Vec<u8>,
    ttl: Option<i64>,
    read_at: Instant,
}

impl Dump {
    pub fn new(ttl: Reply<'_>, dump: Reply<'_>) -> Self {
        let dump = dump.bytes().unwrap_or_default().to_vec();
        Self { dump, ttl: ttl.int().filter(|&ttl| ttl >= 0), read_at: Instant::now() }
    }

    /// As RESTORE takes it, where 0 means for ever.
    pub fn ttl(&self) -> String {
        self.ttl.map_or(0, |ttl| (ttl - millis(self.read_at.elapsed())).max(1)).to_string()
    }
}

enum Stage {
    Open,
    Take,
    Fetch,
    Land(Dump),
    /// Revokes the ticket unless it is done.
    Decide,
    Finish,
    PutBack {
        retires: bool,
    },
    Retire,
    Over,
}

pub struct KeyMove {
    pub entry: JournalEntry,
    stage: Stage,
    pub result: Result<Outcome>,
    /// Overdue moves of other clients that this one came across.
    pub abandoned: Vec<JournalEntry>,
}

impl KeyMove {
    pub fn start(entry: JournalEntry) -> Self {
        Self { entry, stage: Stage::Open, result: Ok(Outcome::Gone), abandoned: Vec::new() }
    }

    /// Ends another client's move: a key that is changing shards goes on, and an unfinished rename is undone.
    pub fn settle(entry: JournalEntry) -> Self {
        let stage = if entry.purpose == Purpose::Reshard { Stage::Fetch } else { Stage::Decide };
        Self { stage, ..Self::start(entry) }
    }

    fn is_carrying(&self) -> bool {
        matches!(self.stage, Stage::Open | Stage::Take | Stage::Fetch | Stage::Land(_))
    }

    fn ask(&self, client: &Client, most_bytes: &[u8], calls: &mut Calls) -> Place {
        let (entry, topology) = (&self.entry, &client.topology);
        let (source, target) = (&entry.source, &entry.target);
        let nx: &[u8] = if entry.purpose == Purpose::Rename { b"" } else { b"nx" };
        let sample = if entry.purpose == Purpose::Reshard { b"0" } else { SAMPLE };
        if matches!(self.stage, Stage::Open | Stage::Land(_) | Stage::Decide | Stage::Retire) {
            let keys: [&[u8]; 2] = [&target.key, &topology.own_key(target.place, &[TICKETS])];
            match &self.stage {
                Stage::Open => calls.script(target.place, &OPEN, &keys, &[&entry.id, &entry.bytes, nx, sample]),
                Stage::Land(dump) => {
                    calls.script(target.place, &LAND, &keys, &[&entry.id, nx, dump.ttl().as_bytes(), &dump.dump])
                }
                Stage::Decide => calls.script(target.place, &RETIRE, &keys, &[&entry.id, b"d"]),
                _ => calls.script(target.place, &RETIRE, &keys, &[&entry.id]),
            };
            return target.place;
        }
        let (private, journal) = (entry.private_key(topology), topology.own_key(source.place, &[JOURNAL]));
        let (keys, field): ([&[u8]; 3], _) = ([&source.key, &private, &journal], entry.field());
        match self.stage {
            Stage::Take => calls.script(source.place, &TAKE, &keys, &[&field, &entry.bytes, most_bytes, sample]),
            Stage::Fetch => calls.script(source.place, &FETCH, &keys, &[most_bytes, &field, &entry.bytes]),
            Stage::Finish => calls.script(source.place, &FINISH, &keys, &[&field, &entry.bytes]),
            _ => {
                let (parked, list) = (entry.parked_key(topology), topology.own_key(source.place, &[PARKED]));
                calls.script(source.place, &PUT_BACK, &[&keys[..], &[&parked, &list]].concat(), &[&field, &entry.bytes])
            }
        };
        source.place
    }

    fn hear(&mut self, client: &Client, reply: Reply<'_>) -> Result<Stage> {
        let [word, first, second, third] = reply.fields();
        let topology = &client.topology;
        let mut note = |pairs: Reply<'_>, parse: fn(&_, &[u8]) -> Option<JournalEntry>| {
            let entries = pairs.strings().skip(1).step_by(2).filter_map(|bytes| parse(topology, bytes));
            self.abandoned.extend(entries.filter(JournalEntry::is_overdue));
        };
        let (outcome, next) = match (&self.stage, word.bytes().unwrap_or_default()) {
            (Stage::Open, b"open") => {
                note(first, JournalEntry::from_ticket);
                (None, Stage::Take)
            }
            (Stage::Take | Stage::Fetch, b"value") => {
                note(third, JournalEntry::parse);
                (None, Stage::Land(Dump::new(first, second)))
            }
            (Stage::Open, b"exists") => (Some(Outcome::Exists), Stage::Over),
            (Stage::Take, b"missing") => (Some(Outcome::Missing), Stage::Retire),
            (Stage::Take, b"busy") => (Some(Outcome::Busy(first.bytes().unwrap_or_default().to_vec())), Stage::Retire),
            (Stage::Take, b"large") => (first.int().map(Outcome::TooLarge), Stage::Retire),
            (Stage::Fetch, b"large") => (first.int().map(Outcome::TooLarge), Stage::Over),
            (Stage::Fetch, b"missing") => (None, Stage::Decide),
            (Stage::Land(_) | Stage::Decide, b"done") => (Some(Outcome::Moved), Stage::Finish),
            (Stage::Land(_), b"exists") => (Some(Outcome::Exists), Stage::PutBack { retires: false }),
            (Stage::Land(_) | Stage::Decide, b"absent") | (Stage::Finish, b"gone") if self.entry.is_doubtful => {
                (Some(Outcome::Foreign), Stage::Over)
            }
            (Stage::Land(_) | Stage::Decide, b"revoked" | b"absent") => (None, Stage::PutBack { retires: false }),
            (Stage::Finish, b"finished") => (None, Stage::Retire),
            (Stage::Finish, b"gone") => (Some(Outcome::MovedByAnother), Stage::Retire),
            (&Stage::PutBack { retires }, word @ (b"restored" | b"parked" | b"gone")) => {
                self.note_put_back(client, word);
                (None, if retires { Stage::Retire } else { Stage::Over })
            }
            (Stage::Retire, _) => (None, Stage::Over),
            _ => return Err(Error::new(ErrorKind::OutcomeUnknown, "unexpected reply to a step of the move")),
        };
        if let Some(outcome) = outcome {
            self.result = Ok(outcome);
        }
        Ok(next)
    }

    fn note_put_back(&mut self, client: &Client, word: &[u8]) {
        let parked = self.entry.parked_key(&client.topology);
        self.result = match (mem::replace(&mut self.result, Ok(Outcome::Gone)), word) {
            (Ok(_), b"parked") => Ok(Outcome::Parked(parked)),
            (Ok(Outcome::Gone), b"restored") => Ok(Outcome::Restored),
            (Err(error), b"parked") => Err(error.with_known_outcome(&parked_remark(&parked))),
            (Err(error), b"restored") => Err(error.with_known_outcome("both keys are as they were")),
            (result, _) => result,
        };
    }

    fn fail(&mut self, error: Error) -> Stage {
        // Only its own client lands a rename, so that client knows when the value cannot have landed.
        let was_sent = error.may_have_run();
        let may_land = self.entry.purpose == Purpose::Reshard || (was_sent && matches!(self.stage, Stage::Land(_)));
        let (error, next) = match self.stage {
            Stage::Open => (error.with_known_outcome("both keys are as they were"), Stage::Over),
            Stage::Fetch => (error, Stage::Over),
            Stage::Take if !was_sent => (error.with_known_outcome("both keys are as they were"), Stage::Retire),
            Stage::Take | Stage::Land(_) if may_land => (error, Stage::Decide),
            Stage::Take | Stage::Land(_) => (error, Stage::PutBack { retires: true }),
            Stage::Decide | Stage::PutBack { .. } => {
                let cause = self.result.as_ref().err().unwrap_or(&error);
                let message = format!("{cause}; the move is unsettled until a later move or recoverMoves() reaches it");
                (error.reworded(ErrorKind::OutcomeUnknown, message), Stage::Over)
            }
            // The result stands, and a later move or `recoverMoves()` tidies up.
            Stage::Finish | Stage::Retire | Stage::Over => return Stage::Over,
        };
        self.result = Err(error);
        next
    }
}

pub fn parked_remark(parked: &[u8]) -> String {
    format!("the source name is in use again, so the value is parked at {}", quoted(parked))
}

/// The largest dump that may come through the client. It is held twice for a moment.
pub fn most_bytes(client: &Client) -> usize {
    client.options().max_move_bytes.min(runtime::memory_room() / 2)
}

pub fn too_large(client: &Client, key: &[u8], size: i64) -> Error {
    let limit = if size as usize > client.options().max_move_bytes { "max_move_bytes" } else { "memory_limit" };
    let message = format!("{} has {size} bytes, too large to move under {limit}; nothing was changed", quoted(key));
    Error::new(ErrorKind::Immovable, message)
}

/// Takes every key_move to its end. They share the limit on bytes evenly.
pub fn run(client: &Client, moves: &mut [KeyMove], deadline: Instant) {
    let most_bytes = (most_bytes(client) / moves.len().max(1)).to_string();
    let overtime = deadline + OVERTIME.min(client.options().read_timeout);
    loop {
        let carries = moves.iter().any(KeyMove::is_carrying);
        let is_due =
            |key_move: &&mut KeyMove| !matches!(key_move.stage, Stage::Over) && key_move.is_carrying() == carries;
        let mut due: Vec<&mut KeyMove> = moves.iter_mut().filter(is_due).collect();
        if due.is_empty() {
            return;
        }
        let mut calls = Calls::default();
        let places: Vec<Place> =
            due.iter().map(|key_move| key_move.ask(client, most_bytes.as_bytes(), &mut calls)).collect();
        let replies = calls.run(client, if carries { deadline } else { overtime });
        for ((key_move, place), result) in due.iter_mut().zip(places).zip(replies.iter()) {
            let next = client.checked(place, result).and_then(|reply| key_move.hear(client, reply));
            key_move.stage = next.unwrap_or_else(|error| key_move.fail(error));
        }
    }
}
