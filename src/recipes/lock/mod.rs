//! Redlock. Scripts are sent in full, since a NOSCRIPT from a slow server would never be read.

mod quorum;
mod round;

use std::cell::RefCell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use quorum::{Verdict, Vote, quorum, validity, verdict};
use round::{Round, Tally};

use crate::config::{Address, LockOptions, LockServer, Options};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::exec::Script;
use crate::resp::encode;
use crate::routing::{Lookup, Shards};
use crate::system::{jittered, millis, pause, unique_token};
use crate::transport::{Owner, fork};
use crate::value::Value;

const FENCE_KEY: &[u8] = b"_rs:fence";
/// The shortest TTL that leaves any validity.
const SHORTEST_TTL: i64 = 3;
const LONGEST_TTL: i64 = 100 * 365 * 86_400_000;

static ACQUIRE_FENCED: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("acquire_fenced.lua")]));
static RAISE_FENCE: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("raise_fence.lua")]));
static EXTEND: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("extend.lua")]));
static RELEASE: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("release.lua")]));

#[derive(Clone)]
pub struct Lock {
    pub resource: Vec<u8>,
    pub token: Vec<u8>,
    pub validity: Duration,
    pub fence: Option<i64>,
}

impl Lock {
    pub fn from_value(lock: &Value<'_>) -> Result<Self> {
        let field = |name: &str| {
            let field = lock.get(name).and_then(|field| field.binary().ok());
            field.ok_or_else(|| Error::value(format!("the lock has no {name}: pass the array that lock() returned")))
        };
        let fence = lock.get("fence").and_then(Value::int);
        Ok(Self { resource: field("resource")?, token: field("token")?, validity: Duration::ZERO, fence })
    }

    pub fn to_value(&self) -> Value<'static> {
        let mut fields = vec![
            ("validity".into(), Value::Float(self.validity.as_secs_f64() * 1000.0)),
            ("resource".into(), self.resource.clone().into()),
            ("token".into(), self.token.clone().into()),
        ];
        fields.extend(self.fence.map(|fence| ("fence".into(), Value::Int(fence))));
        Value::Array(fields)
    }
}

pub struct Locker {
    servers: Shards,
    pub owner: Owner,
    retry_delay: Duration,
    attempts: i64,
    timeout: Duration,
    fencing: bool,
    run_signal_handlers: fn() -> Result<()>,
    pub last_error: RefCell<Option<String>>,
    /// For each `synchronized` under way: its token, and when its validity ends.
    guarded: RefCell<Vec<(Vec<u8>, Instant)>>,
}

impl Locker {
    pub fn new(
        list: &Value<'_>,
        retry_delay: &Value<'_>,
        retry_count: &Value<'_>,
        map: &Value<'_>,
        run_signal_handlers: fn() -> Result<()>,
    ) -> Result<Self> {
        let LockOptions { servers, retry_delay, attempts, timeout, fencing, persistent, .. } =
            LockOptions::parse(list, retry_delay, retry_count, map)?;
        let single = |server| match server {
            LockServer::Single(address) => Ok(Address { weight: 1, ..address }),
            LockServer::Cluster(_) => Err(Error::value("give either host or sentinels")),
        };
        let addresses = servers.into_iter().map(single).collect::<Result<_>>()?;
        Ok(Self {
            retry_delay,
            attempts,
            servers: Shards::new(addresses, &Options::parse(&Value::Null)?)?,
            owner: Owner::new(persistent),
            timeout,
            fencing,
            run_signal_handlers,
            last_error: RefCell::default(),
            guarded: RefCell::default(),
        })
    }

    pub fn lock(&self, resource: &[u8], ttl: &Value<'_>) -> Result<Option<Lock>> {
        let ttl = parse_ttl(ttl)?;
        for attempt in 0..self.attempts {
            if attempt > 0 {
                pause(jittered(self.retry_delay));
                (self.run_signal_handlers)()?;
            }
            if let Some(lock) = self.attempt(resource, unique_token()?.into_bytes(), ttl) {
                return Ok(Some(lock));
            }
        }
        Ok(None)
    }

    fn attempt(&self, resource: &[u8], token: Vec<u8>, ttl: Duration) -> Option<Lock> {
        let (started, ttl_text) = (Instant::now(), millis(ttl).to_string());
        let wire = if self.fencing {
            eval(&ACQUIRE_FENCED, &[resource, FENCE_KEY], &[&token, ttl_text.as_bytes()])
        } else {
            encode::packed(&[b"SET", resource, &token, b"NX", b"PX", ttl_text.as_bytes()])
        };
        let mut tally = self.vote(&wire, ttl);
        let granted = tally.votes.clone();
        let counters =
            granted.iter().filter_map(|vote| if let Vote::Yes(counter) = vote { Some(*counter) } else { None });
        let fence = counters.max().filter(|_| self.fencing && tally.verdict() == Verdict::Held);
        // The next holder's quorum must meet a server that has stored this fence.
        if let Some(fence) = fence.filter(|&fence| tally.count(Vote::Yes(fence)) < quorum(granted.len())) {
            tally =
                self.vote(&eval(&RAISE_FENCE, &[resource, FENCE_KEY], &[&token, fence.to_string().as_bytes()]), ttl);
        }
        if let Some(validity) = self.conclude(&tally, ttl, started) {
            return Some(Lock { resource: resource.to_vec(), token, validity, fence });
        }
        self.release(resource, &token, &|votes| {
            granted.iter().zip(votes).all(|pair| !matches!(pair, (Vote::Yes(_), Vote::Pending)))
        });
        None
    }

    pub fn extend(&self, lock: Lock, ttl: &Value<'_>) -> Result<Option<Lock>> {
        let (ttl, started) = (parse_ttl(ttl)?, Instant::now());
        let wire = eval(&EXTEND, &[&lock.resource], &[&lock.token, millis(ttl).to_string().as_bytes()]);
        let left = self.conclude(&self.vote(&wire, ttl), ttl, started);
        let end = started + validity(ttl, Duration::ZERO).unwrap_or_default();
        if let Some((_, until)) = self.guarded.borrow_mut().iter_mut().find(|(token, _)| *token == lock.token) {
            // An extension that failed may still have shortened the keys' lives.
            *until = if left.is_some() { end } else { end.min(*until) };
        }
        Ok(left.map(|validity| Lock { validity, ..lock }))
    }

    pub fn unlock(&self, lock: &Lock) -> bool {
        self.unlock_votes(lock).verdict() == Verdict::Held
    }

    fn unlock_votes(&self, lock: &Lock) -> Tally {
        let tally = self.release(&lock.resource, &lock.token, &|votes| verdict(votes).is_some());
        self.last_error.replace((tally.verdict() == Verdict::Unavailable).then(|| tally.failures()));
        tally
    }

    /// Runs `work` under the lock, and releases it however `work` ends.
    pub fn synchronized<T>(
        &self,
        resource: &[u8],
        ttl: &Value<'_>,
        work: impl FnOnce(&Lock) -> Result<T>,
    ) -> Result<T> {
        let failure = |what: &str| Error::new(ErrorKind::Lock, format!("the lock on {} {what}", quoted(resource)));
        let Some(lock) = self.lock(resource, ttl)? else {
            let cause = self.last_error.borrow().clone().unwrap_or_else(|| "another holder has it".to_owned());
            return Err(failure(&format!("was not acquired: {cause}")));
        };
        let generation = fork::generation();
        self.guarded.borrow_mut().push((lock.token.clone(), Instant::now() + lock.validity));
        let result = work(&lock);
        let ended = Instant::now();
        let until = self.guarded.borrow_mut().extract_if(.., |(token, _)| *token == lock.token).next();
        // A child that was forked inside `work` leaves the lock to its parent.
        if fork::generation() != generation {
            return result;
        }
        let tally = self.unlock_votes(&lock);
        let value = result?;
        if until.is_none_or(|(_, until)| ended > until) {
            return Err(failure("was lost: its validity elapsed before the callback returned"));
        }
        if tally.count(Vote::No) > tally.votes.len() - quorum(tally.votes.len()) {
            return Err(failure("was lost: a quorum of servers no longer had its token"));
        }
        Ok(value)
    }

    fn round<'a>(&'a self, wire: &'a [u8], limit: Duration, is_release: bool) -> Round<'a> {
        let lookup = Lookup { owner: &self.owner, connect_timeout: self.timeout, deadline: Instant::now() + limit };
        Round { servers: &self.servers, lookup, wire, is_release }
    }

    fn vote(&self, wire: &[u8], ttl: Duration) -> Tally {
        self.round(wire, self.timeout.min(ttl), false).run(&|votes| verdict(votes).is_some())
    }

    fn release(&self, resource: &[u8], token: &[u8], enough: &dyn Fn(&[Vote]) -> bool) -> Tally {
        self.round(&eval(&RELEASE, &[resource], &[token]), self.timeout, true).run(enough)
    }

    /// The validity that is left if the lock is held. Notes why it is not, unless it is merely taken.
    fn conclude(&self, tally: &Tally, ttl: Duration, started: Instant) -> Option<Duration> {
        let left = validity(ttl, started.elapsed());
        self.last_error.replace(match tally.verdict() {
            Verdict::Unavailable => Some(tally.failures()),
            Verdict::Held if left.is_none() => {
                Some("the servers answered after the lock's validity had elapsed".to_owned())
            }
            _ => None,
        });
        left.filter(|_| tally.verdict() == Verdict::Held)
    }
}

fn eval(script: &Script, keys: &[&[u8]], arguments: &[&[u8]]) -> Vec<u8> {
    let mut wire = Vec::new();
    script.write_eval(&mut wire, keys, arguments);
    wire
}

/// Callers compute TTLs such as `1.1 * 1000`, so a fraction of a millisecond is dropped.
fn parse_ttl(ttl: &Value<'_>) -> Result<Duration> {
    let whole = ttl.float().map_or(0, |millis| millis as i64);
    if (SHORTEST_TTL..=LONGEST_TTL).contains(&whole) {
        return Ok(Duration::from_millis(whole as u64));
    }
    Err(Error::value(format!(
        "$ttl must be from {SHORTEST_TTL} milliseconds to 100 years: a shorter lock is never valid"
    )))
}
