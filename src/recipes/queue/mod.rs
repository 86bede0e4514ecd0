//! A job queue with at-least-once delivery, on a plain list that any program can push to.

mod worker;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use worker::Worker;

use crate::config::QueueOptions;
use crate::error::{Error, Result};
use crate::exec::{Calls, Client, NamedKey, Script};
use crate::recipes::reshard::{self, Relocation};
use crate::resp::Reply;
use crate::routing::{Place, QUEUE_KEYS};
use crate::runtime;
use crate::system::{backoff, unique_token, unix_time};
use crate::value::Value;

/// In the order of `KEYS`, after the ready list. A waiting worker moves a job to the inbox, where any worker
/// finds it, so a job that is handed to a dead link is not lost.
const PARTS: [&[u8]; 5] = [b"inbox", b"claims", b"delayed", b"jobs", b"dead"];
/// A proxy passes no blocking command, so there a worker asks this often.
const POLL: Duration = Duration::from_millis(100);
const LONGEST_ERROR: usize = 4096;
const REQUEUE_BATCH: i64 = 100;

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
static REQUEUE: LazyLock<Script> = script!("requeue.lua");

#[derive(Clone)]
pub struct Claim {
    token: String,
    pub attempts: i64,
}

pub struct Job {
    pub claim: Claim,
    pub payload: Vec<u8>,
}

enum Found {
    Job(Job),
    /// With the time until a delayed job or a claim falls due.
    Nothing(Option<Duration>),
}

pub struct Queue {
    client: Rc<Client>,
    ready: NamedKey,
    parts: [Vec<u8>; 5],
    place: Place,
    options: QueueOptions,
    pub is_stopping: Cell<bool>,
}

impl Queue {
    pub fn new(client: Rc<Client>, name: &[u8], options: QueueOptions) -> Self {
        let ready = client.name_key(name);
        let place = client.topology.place(ready.key());
        Self {
            parts: PARTS.map(|part| client.topology.own_key(place, &[QUEUE_KEYS, part, b":", &ready.full])),
            client,
            ready,
            place,
            options,
            is_stopping: Cell::new(false),
        }
    }

    fn keys(&self) -> [&[u8]; 6] {
        let [inbox, claims, delayed, jobs, dead] = &self.parts;
        [&self.ready.full, inbox, claims, delayed, jobs, dead]
    }

    fn bring_keys(&self) -> Result<()> {
        let Some(from) = self.client.topology.shards().and_then(|shards| shards.previous_place(self.ready.key()))
        else {
            return Ok(());
        };
        let relocations = self.keys().map(|key| Relocation { key: key.to_vec(), from, to: self.place });
        reshard::bring(&self.client, relocations.into(), self.client.deadline())
    }

    fn run(&self, script: &'static Script, arguments: &[&[u8]]) -> Result<Vec<u8>> {
        self.bring_keys()?;
        let clock = micros(unix_time());
        self.client.script(self.place, script, &self.keys(), &[&[&clock[..]], arguments].concat())
    }

    pub fn push(&self, payload: &[u8], delay: Duration) -> Result<()> {
        if !delay.is_zero() {
            return self.run(&DELAY, &[unique_token()?.as_bytes(), &micros(delay), payload]).map(drop);
        }
        self.bring_keys()?;
        let words = [b"LPUSH", &self.ready.full[..], payload];
        Calls::default().write(self.place, &words).run_one(&self.client, self.client.deadline()).map(drop)
    }

    /// Takes the oldest job that is due, after acknowledging `done` in the same round trip.
    fn claim(&self, done: Option<&Claim>) -> Result<Found> {
        let (token, most) = (unique_token()?, self.options.max_attempts.to_string());
        let done = done.map_or("", |claim| &claim.token).as_bytes();
        let reply =
            self.run(&CLAIM, &[token.as_bytes(), &micros(self.options.visibility_timeout), most.as_bytes(), done])?;
        let [attempts, payload] = Reply(&reply).fields();
        Ok(match (attempts.int(), payload.bytes()) {
            (Some(attempts), Some(payload)) => {
                Found::Job(Job { claim: Claim { token, attempts }, payload: payload.to_vec() })
            }
            _ => Found::Nothing(Reply(&reply).int().and_then(|due| due.try_into().ok()).map(Duration::from_micros)),
        })
    }

    /// Waits at most one heartbeat for a push. True if a signal came.
    fn wait(&self, limits: [Option<Duration>; 2]) -> Result<bool> {
        let slice = limits.into_iter().flatten().fold(self.client.longest_slice(), Duration::min);
        if slice.is_zero() || self.client.options().proxy {
            return Ok(crate::system::pause(slice.min(POLL)));
        }
        let words = [b"BLMOVE", self.keys()[0], self.keys()[1], b"RIGHT", b"LEFT", &crate::exec::block_seconds(slice)];
        let replies = self.client.block(self.place, &words, false, slice);
        self.client.checked(self.place, replies.get(0))?;
        Ok(replies.signalled)
    }

    /// A handled signal ends the wait.
    pub fn reserve(&self, timeout: Duration) -> Result<Option<Job>> {
        let ends = Instant::now() + timeout;
        loop {
            let due = match self.claim(None)? {
                Found::Job(job) => return Ok(Some(job)),
                Found::Nothing(Some(Duration::ZERO)) => continue,
                Found::Nothing(due) => due,
            };
            let left = ends.saturating_duration_since(Instant::now());
            if left.is_zero() || runtime::interrupt_pending() || self.wait([due, Some(left)])? {
                return Ok(None);
            }
        }
    }

    /// False if the claim has ended or gone to another worker.
    fn settle(&self, claim: &Claim, action: &str, time: Duration, why: &[u8]) -> Result<bool> {
        let why = &why[..why.len().min(LONGEST_ERROR)];
        let reply = self.run(&SETTLE, &[claim.token.as_bytes(), action.as_bytes(), &micros(time), why])?;
        Ok(Reply(&reply).int() == Some(1))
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

    /// A job that has had all its attempts fails with `why` instead.
    pub fn retry(&self, claim: &Claim, delay: Option<Duration>, why: &[u8]) -> Result<bool> {
        if claim.attempts >= self.options.max_attempts {
            return self.fail(claim, why);
        }
        let doublings = u32::try_from(claim.attempts - 1).unwrap_or(u32::MAX);
        self.settle(
            claim,
            "retry",
            delay.unwrap_or_else(|| backoff(self.options.backoff, doublings, self.options.max_backoff)),
            b"",
        )
    }

    pub fn stats(&self) -> Result<Value<'static>> {
        let reply = self.run(&STATS, &[])?;
        let counts = Reply(&reply).elements().map(|count| Value::Int(count.int().unwrap_or(0)));
        Ok(Value::Array(["ready", "reserved", "delayed", "dead"].map(Value::from).into_iter().zip(counts).collect()))
    }

    /// The oldest first.
    pub fn dead(&self, offset: i64, limit: i64) -> Result<Value<'static>> {
        let [first, last] = [-offset.saturating_add(limit), -offset - 1].map(|index| index.to_string());
        let reply = self.run(&DEAD, &[first.as_bytes(), last.as_bytes()])?;
        let jobs: Option<Vec<_>> = Reply(&reply).strings().map(parse_dead).collect();
        let jobs = jobs.ok_or_else(|| Error::refused("the dead-letter list holds something that is not a job"))?;
        Ok(Value::list(jobs.into_iter().rev()))
    }

    /// Requeued jobs start again at their first attempt.
    pub fn requeue_dead(&self, limit: Option<i64>) -> Result<i64> {
        // Jobs that die again meanwhile must not keep this going.
        let dead = self.stats()?.get("dead").and_then(Value::int).unwrap_or(0);
        let (wanted, mut requeued) = (limit.map_or(dead, |limit| limit.min(dead)), 0);
        while requeued < wanted {
            let reply = self.run(&REQUEUE, &[REQUEUE_BATCH.min(wanted - requeued).to_string().as_bytes()])?;
            match Reply(&reply).int() {
                Some(count @ 1..) => requeued = requeued.saturating_add(count),
                _ => break,
            }
        }
        Ok(requeued)
    }
}

fn micros(span: Duration) -> Vec<u8> {
    span.as_micros().to_string().into_bytes()
}

fn parse_dead(record: &[u8]) -> Option<Value<'static>> {
    let mut fields = record.splitn(4, |&byte| byte == b':');
    let mut number = || Value::from(fields.next()?).int();
    let (attempts, failed_at, length) = (number()?, number()?, number()?);
    let (error, payload) = fields.next()?.split_at_checked(length.try_into().ok()?)?;
    Some(Value::Array(vec![
        ("payload".into(), payload.to_vec().into()),
        ("attempts".into(), Value::Int(attempts)),
        ("error".into(), error.to_vec().into()),
        ("failed_at".into(), Value::Float(failed_at as f64 / 1000.0)),
    ]))
}
