//! A job queue with at-least-once delivery, on a plain list that any program can push to.
//!
//! A queue is its ready list and five companion keys, all on one shard:
//!
//! | Key | Type | Holds |
//! | --- | --- | --- |
//! | ready list | list | The payloads that wait for their first delivery. |
//! | inbox | list | The payloads that a waiting worker's BLMOVE took from the ready list. |
//! | claims | sorted set | The token of each claimed job, by the time that its claim expires. |
//! | delayed | sorted set | The id of each delayed job, by the time that it is due. |
//! | jobs | hash | The attempts and the payload of each claimed or delayed job, by its token or id. |
//! | dead | list | The jobs that failed for good. |
//!
//! A worker claims a job with one script, which stores the job under a new token. The worker then settles the claim: it
//! acknowledges, retries or fails the job. A claim that is not settled within `visibility_timeout` expires, and the job
//! is claimed again under another token, or fails if it has had all its attempts.
//!
//! No job is lost with a worker or a connection, because a job moves between the keys only on the server, and stays
//! there until it is acknowledged. For that reason a waiting worker does not pop a job. It moves the job to the inbox,
//! where any worker can claim it. A worker whose job was claimed again cannot settle it, since its token is gone.
//!
//! - `worker`: the loop of `work()`.
//! - `dead`: the dead-letter list.
//! - `*.lua`: the scripts. Each is sent with `common.lua` before it.

mod dead;
mod worker;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{LazyLock, Once};
use std::time::Duration;

pub use dead::{DeadJob, DeadJobAction, DeadJobSelection};
pub use worker::Worker;

use crate::command::{Batch, Place, Script};
use crate::config::QueueOptions;
use crate::error::{Result, quoted};
use crate::exec::{CallOptions, Executor, KeyGroup, Response};
use crate::reshard::rebalance::GroupNaming;
use crate::resp::{ErrorCode, Reply};
use crate::routing::INTERNAL_PREFIX;
use crate::runtime;
use crate::system::signals::{HeldSignals, pause};
use crate::system::{Instant, backoff, unique_token, unix_time};

/// A companion key is an internal key made of this prefix, the companion's name, a colon and the key of the ready list.
const COMPANION_PREFIX: &[u8] = b"queue:";
/// The companion keys, in the order that the scripts' `KEYS` has them after the ready list.
const COMPANION_NAMES: [&[u8]; 5] = [b"inbox", b"claims", b"delayed", b"jobs", b"dead"];
/// Indexes into `COMPANION_NAMES`.
const INBOX: usize = 0;
const JOBS: usize = 3;
/// How often a worker polls when it cannot block: behind a proxy, on a full server, or before a handover.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The most bytes of an error's text that are stored with a dead job.
const LONGEST_ERROR: usize = 4096;

macro_rules! script {
    ($file:literal) => {
        LazyLock::new(|| Script::new(&[include_str!("common.lua"), include_str!($file)]))
    };
}

static CLAIM: LazyLock<Script> = script!("claim.lua");
static SETTLE: LazyLock<Script> = script!("settle.lua");
static DELAY: LazyLock<Script> = script!("delay.lua");
static STATS: LazyLock<Script> = script!("stats.lua");
static DEAD: LazyLock<Script> = script!("dead.lua");
static REMOVE_DEAD: LazyLock<Script> = script!("remove_dead.lua");
static OLDEST: LazyLock<Script> = script!("oldest.lua");

/// A worker's exclusive hold on one job, until it settles the job or the visibility timeout ends.
#[derive(Clone)]
pub struct Claim {
    token: String,
    /// The number of deliveries of the job, including this one.
    pub attempts: i64,
    /// Whether this worker may have settled the claim itself. If so, a missing claim does not mean that it expired.
    /// Clones share the flag, since a handler may settle the job that `work()` also settles.
    may_be_settled: Rc<Cell<bool>>,
}

impl Claim {
    /// Sets `may_be_settled` if a command has ended the claim, or has failed but may have run.
    fn note_settling<T>(&self, result: &Result<T>, has_ended: impl FnOnce(&T) -> bool) {
        let may_be_settled = match result {
            Ok(value) => has_ended(value),
            Err(error) => error.may_have_run(),
        };
        if may_be_settled {
            self.may_be_settled.set(true);
        }
    }
}

pub struct Job {
    pub claim: Claim,
    pub payload: Vec<u8>,
}

/// The result of the claim script.
enum ClaimResult {
    Job(Job),
    /// No job is ready. Holds the time until the next delayed job is due or the next claim expires, if there is any.
    Nothing(Option<Duration>),
    /// The claim to acknowledge was gone, so no job was claimed.
    LostClaim,
}

/// The number of jobs in each state.
pub struct Stats {
    pub ready: i64,
    pub reserved: i64,
    pub delayed: i64,
    pub dead: i64,
}

/// Tells `rebalance()` which keys belong to one queue.
pub const KEY_NAMING: GroupNaming =
    GroupNaming { member_pattern: companion_pattern, first_key_of: ready_key_of, group_of: keys_of };

/// Returns a queue's keys: the ready list, then the companion keys.
fn keys_of(executor: &Executor, name: &[u8]) -> KeyGroup {
    let ready = executor.prefixed(name);
    let place = executor.topology.place(ready.key());
    let companions =
        COMPANION_NAMES.map(|kind| executor.topology.internal_key(place, &[COMPANION_PREFIX, kind, b":", &ready.full]));
    KeyGroup { first: ready, others: companions.into(), is_secret: false }
}

/// Returns a pattern that matches the companion keys of every queue, outside a Cluster.
fn companion_pattern() -> Vec<u8> {
    [INTERNAL_PREFIX.as_bytes(), COMPANION_PREFIX, b"*"].concat()
}

/// Returns the ready list that the companion key `key` belongs to, outside a Cluster.
fn ready_key_of(key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(INTERNAL_PREFIX.as_bytes())?.strip_prefix(COMPANION_PREFIX)?.splitn(2, |&byte| byte == b':').nth(1)
}

pub struct Queue {
    executor: Rc<Executor>,
    keys: KeyGroup,
    options: QueueOptions,
    /// Set by `stop()`. The loop of `work()` ends before its next job.
    pub is_stopping: Cell<bool>,
}

impl Queue {
    pub fn new(executor: Rc<Executor>, name: &[u8], options: QueueOptions) -> Self {
        let keys = keys_of(&executor, name);
        Self { executor, keys, options, is_stopping: Cell::new(false) }
    }

    /// Returns the queue's place, which a handover can change.
    fn place(&self) -> Place {
        self.executor.topology.place(self.keys.first.key())
    }

    fn send(&self, mut batch: Batch) -> Result<Response> {
        let options = &CallOptions { group: Some(&self.keys), ..CallOptions::until(self.executor.deadline()) };
        self.executor.execute(&mut batch, options)
    }

    /// Runs a script with the queue's keys. The client's clock goes before `arguments`.
    fn run_script(&self, script: &'static Script, arguments: &[&[u8]]) -> Result<Response> {
        let keys: Vec<&[u8]> = self.keys.names().collect();
        let clock = micros(unix_time());
        self.send(Batch::of_script(self.place(), script, &keys, &[&[&clock[..]], arguments].concat()))
    }

    pub fn push(&self, payload: &[u8], delay: Duration) -> Result<()> {
        let response = match delay {
            Duration::ZERO => self.send(Batch::of(self.place(), &[b"LPUSH", &self.keys.first.full, payload])),
            _ => self.run_script(&DELAY, &[unique_token()?.as_bytes(), &micros(delay), payload]),
        };
        response?.reply(0)?;
        Ok(())
    }

    /// Claims the next job that is due, after acknowledging `done` in the same round trip.
    fn claim(&self, done: Option<&Claim>) -> Result<ClaimResult> {
        let token = unique_token()?;
        let max_attempts = self.options.max_attempts.to_string();
        let done_token = done.map_or("", |claim| &claim.token).as_bytes();
        let must_be_held = [b'0' + u8::from(done.is_some_and(|claim| !claim.may_be_settled.get()))];
        let visibility = micros(self.options.visibility_timeout);
        let response = self
            .run_script(&CLAIM, &[token.as_bytes(), &visibility, max_attempts.as_bytes(), done_token, &must_be_held])?;
        let reply = response.reply(0);
        if let Some(claim) = done {
            claim.note_settling(&reply, |_| false);
        }
        let reply = reply?;
        if reply.is("lost") {
            return Ok(ClaimResult::LostClaim);
        }
        let [due, orphans, attempts, payload] = reply.fields();
        if orphans.int() > Some(0) {
            self.warn_of_orphans();
        }
        Ok(match (attempts.int(), payload.bytes()) {
            (Some(attempts), Some(payload)) => ClaimResult::Job(Job {
                claim: Claim { token, attempts, may_be_settled: Rc::default() },
                payload: payload.to_vec(),
            }),
            _ => ClaimResult::Nothing(due.int().and_then(|due| due.try_into().ok()).map(Duration::from_micros)),
        })
    }

    fn warn_of_orphans(&self) {
        static ONCE: Once = Once::new();
        runtime::warn_once(&ONCE, || {
            let ready = quoted(&self.keys.first.full);
            let jobs = quoted(&self.keys.others[JOBS]);
            format!(
                "the queue {ready} has jobs with no record in {jobs}; they stay delayed until that hash is restored"
            )
        });
    }

    /// Waits for a push, but no longer than one heartbeat or either limit. Where it cannot block on the server, it
    /// sleeps.
    fn wait(&self, until_due: Option<Duration>, time_left: Option<Duration>) -> Result<()> {
        let slice = [until_due, time_left].into_iter().flatten().fold(self.executor.longest_slice(), Duration::min);
        let will_move = self.executor.locator(None).place_after_handover(self.keys.first.key()).is_some();
        if !slice.is_zero() && self.executor.capabilities().blocking_commands && !will_move {
            let ready = &self.keys.first.full;
            let inbox = &self.keys.others[INBOX];
            let seconds = slice.as_secs_f64().to_string();
            let words: [&[u8]; 6] = [b"BLMOVE", ready, inbox, b"RIGHT", b"LEFT", seconds.as_bytes()];
            match self.executor.send(Batch::of(self.place(), &words), self.executor.deadline()).reply(0) {
                Err(error) if error.code() == Some(ErrorCode::OutOfMemory) => {}
                moved => return moved.map(drop),
            }
        }
        pause(slice.min(POLL_INTERVAL));
        Ok(())
    }

    /// Claims a job, and waits up to `timeout` for one. A signal that has a handler ends the wait.
    pub fn reserve(&self, timeout: Duration) -> Result<Option<Job>> {
        let deadline = Instant::now() + timeout;
        let signals = (!timeout.is_zero()).then(HeldSignals::hold);
        let is_interrupted = || signals.as_ref().is_some_and(HeldSignals::has_one_arrived);
        loop {
            let due = match self.claim(None)? {
                ClaimResult::Job(job) => return Ok(Some(job)),
                ClaimResult::Nothing(due) => due,
                ClaimResult::LostClaim => None,
            };
            let left = deadline - Instant::now();
            if left.is_zero() || is_interrupted() {
                return Ok(None);
            }
            self.wait(due, Some(left))?;
            if is_interrupted() {
                return Ok(None);
            }
        }
    }

    /// Runs `action` on a claim. `time` is the delay of a retry, or the new timeout of a touch. Returns false if the
    /// claim is gone, because it was settled or the job was claimed again.
    fn settle(&self, claim: &Claim, action: &str, time: Duration, why: &[u8]) -> Result<bool> {
        let why = &why[..why.len().min(LONGEST_ERROR)];
        let response = self.run_script(&SETTLE, &[claim.token.as_bytes(), action.as_bytes(), &micros(time), why])?;
        let was_held = response.reply(0).map(|reply| reply.int() == Some(1));
        if action != "touch" {
            claim.note_settling(&was_held, |&was_held| was_held);
        }
        was_held
    }

    pub fn ack(&self, claim: &Claim) -> Result<bool> {
        self.settle(claim, "ack", Duration::ZERO, b"")
    }

    pub fn touch(&self, claim: &Claim) -> Result<bool> {
        self.settle(claim, "touch", self.options.visibility_timeout, b"")
    }

    pub fn fail(&self, claim: &Claim, why: &[u8]) -> Result<bool> {
        self.settle(claim, "fail", Duration::ZERO, why)
    }

    /// Delivers the job again after `delay` or the backoff. A job that has had all its attempts fails with `why`
    /// instead.
    pub fn retry(&self, claim: &Claim, delay: Option<Duration>, why: &[u8]) -> Result<bool> {
        if claim.attempts >= self.options.max_attempts {
            return self.fail(claim, why);
        }
        let doublings = u32::try_from(claim.attempts - 1).unwrap_or(u32::MAX);
        let delay = delay.unwrap_or_else(|| backoff(self.options.backoff, doublings, self.options.max_backoff));
        self.settle(claim, "retry", delay, b"")
    }

    pub fn stats(&self) -> Result<Stats> {
        let [ready, reserved, delayed, dead] =
            self.run_script(&STATS, &[])?.reply(0)?.fields().map(|count: Reply<'_>| count.int().unwrap_or(0));
        Ok(Stats { ready, reserved, delayed, dead })
    }

    /// Returns how long the job that fell due first has waited. The ready list has no times, so its jobs do not count.
    pub fn oldest(&self) -> Result<Option<Duration>> {
        let waited = self.run_script(&OLDEST, &[])?.reply(0)?.int();
        Ok(waited.and_then(|micros| micros.try_into().ok()).map(Duration::from_micros))
    }
}

fn micros(span: Duration) -> Vec<u8> {
    span.as_micros().to_string().into_bytes()
}
