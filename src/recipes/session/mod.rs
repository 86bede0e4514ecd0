//! PHP's sessions. One round trip locks and reads a session, and one writes and unlocks it.
//!
//! No message holds a session's id, since the id is as good as a password.

mod hosts;
mod token;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use hosts::Hosts;

use crate::command::{Batch, Script};
use crate::error::{Error, ErrorKind, Result};
use crate::resp::Reply;
use crate::system::{backoff, jittered, millis};
use hosts::Location;

static BEGIN: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("begin.lua")]));
static FINISH: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("finish.lua")]));

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// A server that has just failed a call gets no second full timeout for the unlock.
const UNLOCK_AFTER_FAILURE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Locking {
    pub wait: Duration,
    /// Between two tries. `None` starts short and grows.
    pub pause: Option<Duration>,
    /// The lock ends by itself after this time.
    pub lease: Duration,
    /// Whether a request that outlived its lease may still write, if nobody else has changed the session.
    pub may_outlive_lease: bool,
}

pub enum Change<'a> {
    Write(&'a [u8]),
    /// Starts the lifetime again.
    Touch,
    Destroy,
}

/// The session that this request has read.
struct Current {
    id: Vec<u8>,
    /// As it was last read or written.
    stored: Vec<u8>,
    /// `None` once it is given back, or if locking is off.
    lock: Option<Lock>,
}

struct Lock {
    token: String,
    ends: Instant,
    has_failed: bool,
}

/// What one request knows of its session, from the handler's `open` to its `close`.
pub struct Session {
    hosts: Hosts,
    locking: Option<Locking>,
    /// Reading starts the lifetime again, so that a request which changes nothing has nothing more to send.
    refreshes_early: bool,
    current: Option<Current>,
    /// What `exists` found, for the `read` of that id which follows.
    found: Option<(Vec<u8>, Result<Vec<u8>>)>,
}

impl Session {
    pub fn new(hosts: Hosts, locking: Option<Locking>, refreshes_early: bool) -> Self {
        Self { hosts, locking, refreshes_early, current: None, found: None }
    }

    /// For strict mode. After a failure it says yes and fails the `read`, since a no would start an empty session.
    pub fn exists(&mut self, id: &[u8], lifetime: i64) -> bool {
        let found = match &self.current {
            None => self.begin(id, true, lifetime),
            Some(current) if current.id == id => return true,
            // A check for a collision, which must leave the current session locked.
            Some(_) => match self.hosts.locate(id).and_then(|at| Ok(at.send(b"EXISTS", &[]).reply(0)?.int())) {
                Ok(count) => return count == Some(1),
                Err(error) => Err(error),
            },
        };
        self.found = found.transpose().map(|found| (id.to_vec(), found));
        self.found.is_some()
    }

    /// Empty for a new session. `lifetime` is in seconds.
    pub fn read(&mut self, id: &[u8], lifetime: i64) -> Result<Vec<u8>> {
        match self.found.take() {
            Some((found_id, found)) if found_id == id => found,
            _ => self.begin(id, false, lifetime).map(Option::unwrap_or_default),
        }
    }

    /// `None`, and no lock, for a session that must exist and does not.
    fn begin(&mut self, id: &[u8], must_exist: bool, lifetime: i64) -> Result<Option<Vec<u8>>> {
        if self.current.as_ref().is_some_and(|current| current.id != id) {
            self.close()?;
        }
        let location = self.hosts.locate(id)?;
        let refresh = if self.refreshes_early { lifetime.to_string() } else { String::new() };
        let current = self.current.get_or_insert_with(|| Current { id: id.to_vec(), stored: Vec::new(), lock: None });
        let stored = match self.locking {
            Some(locking) => current.lock_and_read(&location, locking, must_exist, &refresh)?,
            None if self.refreshes_early => stored_in(location.send(b"GETEX", &[b"EX", refresh.as_bytes()]).reply(0)?),
            None => stored_in(location.send(b"GET", &[]).reply(0)?),
        };
        if stored.is_none() && must_exist {
            self.current = None;
            return Ok(None);
        }
        current.stored = stored.unwrap_or_default();
        Ok(Some(current.stored.clone()))
    }

    /// Also unlocks.
    pub fn change(&mut self, id: &[u8], change: Change<'_>, lifetime: i64) -> Result<()> {
        self.found = None;
        // A handler that wraps this one may write a session that it has not read.
        if self.locking.is_some() && self.current.as_ref().is_none_or(|current| current.id != id) {
            self.begin(id, false, lifetime)?;
        }
        let (location, seconds) = (self.hosts.locate(id)?, lifetime.to_string());
        let command: &[&[u8]] = match change {
            Change::Write(data) => &[b"SETEX", seconds.as_bytes(), data],
            Change::Touch if self.refreshes_early && self.locking.is_none() => return Ok(()),
            Change::Touch => &[b"EXPIRE", seconds.as_bytes()],
            Change::Destroy => &[b"DEL"],
        };
        let (Some(locking), Some(current)) = (self.locking, &mut self.current) else {
            return location.send(command[0], &command[1..]).reply(0).map(drop);
        };
        let may_retake =
            current.lock.as_ref().is_none_or(|lock| locking.may_outlive_lease && Instant::now() >= lock.ends);
        if !current.finish(&location, may_retake, command)? {
            let cause =
                format!("this request has lost the session's lock, which lasts {} s", locking.lease.as_secs_f64());
            return Err(Error::on_shard(ErrorKind::Lock, &location.server_name(), &cause));
        }
        match change {
            Change::Write(data) => current.stored = data.to_vec(),
            Change::Destroy => current.stored.clear(),
            Change::Touch => {}
        }
        Ok(())
    }

    /// Unlocks, unless a change has done so. A failure that has been reported is not reported again.
    pub fn close(&mut self) -> Result<()> {
        let Some(mut current) = self.current.take() else { return Ok(()) };
        let Some(&Lock { has_failed, .. }) = current.lock.as_ref() else { return Ok(()) };
        let unlocked = current.finish(&self.hosts.locate(&current.id)?, false, &[]);
        if has_failed { Ok(()) } else { unlocked.map(drop) }
    }
}

fn stored_in(reply: Reply<'_>) -> Option<Vec<u8>> {
    reply.bytes().map(<[u8]>::to_vec)
}

impl Current {
    fn lock_and_read(
        &mut self,
        at: &Location<'_>,
        locking: Locking,
        must_exist: bool,
        refresh: &str,
    ) -> Result<Option<Vec<u8>>> {
        let token = self.lock.take().map_or_else(token::new, |lock| Ok(lock.token))?;
        let (lock_key, lease, give_up) =
            (at.lock_key(), millis(locking.lease).to_string(), Instant::now() + locking.wait);
        let (mut dead_holder, mut tries) = (String::new(), 0u32);
        loop {
            let arguments = [&token, &lease, flag(must_exist), &dead_holder, refresh].map(str::as_bytes);
            let (batch, sent_at) =
                (Batch::of_script(at.place, &BEGIN, &[&at.key, &lock_key], &arguments), Instant::now());
            let answers = at.client.send(batch, at.client.deadline());
            let lock = |has_failed| Lock { token: token.clone(), ends: sent_at + locking.lease, has_failed };
            let [verdict, detail] =
                answers.reply(0).inspect_err(|error| self.lock = error.may_have_run().then(|| lock(true)))?.fields();
            if !verdict.is("busy") {
                self.lock = verdict.is("read").then(|| lock(false));
                return Ok(stored_in(detail));
            }
            if let Some(holder) =
                detail.text().filter(|holder| *holder != dead_holder && token::is_of_dead_process(holder))
            {
                dead_holder = holder.to_owned();
                continue;
            }
            let Some(left) = give_up.checked_duration_since(sent_at).filter(|left| !left.is_zero()) else {
                let cause = format!("another request kept the session's lock for {} s", locking.wait.as_secs_f64());
                return Err(Error::on_shard(ErrorKind::Lock, &at.server_name(), &cause));
            };
            std::thread::sleep(
                locking.pause.unwrap_or_else(|| jittered(backoff(FIRST_PAUSE, tries, LONGEST_PAUSE))).min(left),
            );
            tries = tries.saturating_add(1);
        }
    }

    /// Runs the command on the session's key, and unlocks. False if the lock was lost, and nothing ran.
    fn finish(&mut self, at: &Location<'_>, may_retake: bool, command: &[&[u8]]) -> Result<bool> {
        // No holder has the empty token.
        let token = self.lock.as_ref().map_or("", |lock| &lock.token).as_bytes();
        let last_seen = if may_retake { &self.stored[..] } else { &[] };
        let arguments = [&[token, flag(may_retake).as_bytes(), last_seen], command].concat();
        let batch = Batch::of_script(at.place, &FINISH, &[&at.key, &at.lock_key()], &arguments);
        let has_failed = self.lock.as_ref().is_some_and(|lock| lock.has_failed);
        let deadline =
            if has_failed && command.is_empty() { Instant::now() + UNLOCK_AFTER_FAILURE } else { at.client.deadline() };
        self.lock.iter_mut().for_each(|lock| lock.has_failed = true);
        let has_run = at.client.send(batch, deadline).reply(0)?.int() == Some(1);
        // A lost lock is kept in mind, so that a second write fails as well.
        self.lock.take_if(|_| has_run);
        Ok(has_run)
    }
}

fn flag(is_set: bool) -> &'static str {
    if is_set { "1" } else { "0" }
}
