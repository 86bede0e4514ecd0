//! A background thread that renews and releases session locks while their requests cannot.
//!
//! The thread renews the lock of a request that has no time limit. It also releases a lock whose request ended while
//! the server did not answer, since that request's worker may sit idle from then on.

use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{mem, thread};

use super::RELEASE;
use super::separate_keys::CONFIRM;
use crate::client::{executor_for_addresses, executor_for_seeds};
use crate::command::{Batch, Place, Script};
use crate::config::{Address, Options, Server};
use crate::error::Result;
use crate::exec::ClientState;
use crate::routing::Topology;
use crate::session::hosts::Location;
use crate::system::{Instant, Mutex, background, fork, millis, next_id};
use crate::value::Value;

/// How often the thread looks for tasks that are due.
const TICK: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(1);
const RENEWALS_PER_LEASE: u32 = 6;
/// How often a release is sent without finding our token. The command that takes the lock may still be on its way when
/// the first release arrives.
const MAX_RELEASE_MISSES: u32 = 10;
/// The thread ends after this long with no task.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TASKS: usize = 4096;

static TASK_LIST: Mutex<TaskList> = Mutex::new(TaskList { tasks: Vec::new(), has_thread: false, fork_generation: 0 });

struct TaskList {
    tasks: Vec<Task>,
    has_thread: bool,
    fork_generation: u64,
}

#[derive(Clone)]
struct Task {
    id: u64,
    lock: Arc<LockAddress>,
    due: Instant,
    kind: TaskKind,
    /// When the last attempt failed, or `None` if it did not.
    failed_at: Option<Instant>,
}

#[derive(Clone, Copy)]
enum TaskKind {
    Renew,
    Release {
        /// When to stop trying a server that does not answer, since the lock has expired by then.
        give_up_at: Instant,
        /// How many releases have not found our token.
        misses: u32,
    },
}

/// Everything that the background thread needs to reach a lock.
struct LockAddress {
    /// One server or Sentinel group, or a Cluster's seeds.
    addresses: Vec<Address>,
    is_in_cluster: bool,
    place: Place,
    key: Vec<u8>,
    token: String,
    lease: Duration,
}

/// The id of a renewal task. The lock is renewed until this value is dropped.
pub struct Renewal(u64);

pub fn renew(location: &Location<'_>, token: &str, lease: Duration) -> Renewal {
    Renewal(add(LockAddress::new(location, token, lease), TaskKind::Renew, lease / RENEWALS_PER_LEASE))
}

/// Makes the background thread release a lock as soon as its server answers.
pub fn release_later(location: &Location<'_>, token: &str, lease: Duration) {
    // The lease starts when the server runs the command that takes the lock, which can be the end of a long stall.
    let kind = TaskKind::Release { give_up_at: Instant::now() + lease + IDLE_TIMEOUT, misses: 0 };
    add(LockAddress::new(location, token, lease), kind, Duration::ZERO);
}

impl Drop for Renewal {
    fn drop(&mut self) {
        with_task_list(|list| list.tasks.retain(|task| task.id != self.0));
    }
}

/// Runs `work` on the task list. A forked child starts with an empty list, since it has neither its parent's thread nor
/// its parent's locks.
fn with_task_list<T>(work: impl FnOnce(&mut TaskList) -> T) -> T {
    let mut list = TASK_LIST.lock();
    if list.fork_generation != fork::generation() {
        *list = TaskList { tasks: Vec::new(), has_thread: false, fork_generation: fork::generation() };
    }
    work(&mut list)
}

/// Adds a task, starts the thread if necessary, and returns the task's id. If the list is full or the thread cannot
/// start, the lock just expires with its lease.
fn add(lock: LockAddress, kind: TaskKind, delay: Duration) -> u64 {
    // The scripts are built here. A fork while the background thread builds one would leave it unfinished in the child.
    LazyLock::force(&RELEASE);
    LazyLock::force(&CONFIRM);
    let id = next_id();
    let had_thread = with_task_list(|list| {
        if list.tasks.len() < MAX_TASKS {
            list.tasks.push(Task { id, lock: Arc::new(lock), due: Instant::now() + delay, kind, failed_at: None });
        }
        mem::replace(&mut list.has_thread, true)
    });
    if !had_thread && background::spawn("session_locks", run, || {}).is_err() {
        with_task_list(|list| list.has_thread = false);
    }
    id
}

/// Runs the background thread's loop.
fn run() {
    let mut busy_at = Instant::now();
    loop {
        thread::park_timeout(TICK);
        let now = Instant::now();
        let due = with_task_list(|list| {
            if !list.tasks.is_empty() {
                busy_at = now;
            }
            list.has_thread = now < busy_at + IDLE_TIMEOUT && !background::must_stop();
            if !list.has_thread {
                return None;
            }
            Some(list.tasks.iter().filter(|task| now >= task.due).cloned().collect())
        });
        let Some(due) = due else { return };
        run_tasks(due);
    }
}

fn run_tasks(mut tasks: Vec<Task>) {
    // A task for a dead node of a Cluster must not starve the tasks for its other nodes, so failed tasks go last.
    tasks.sort_by_key(|task| task.failed_at);
    // Each attempt can take the whole timeout, so a server that fails gets only one attempt in a pass.
    let mut failed_servers = Vec::new();
    for task in tasks {
        let server = task.lock.server_name();
        if failed_servers.contains(&server) || background::must_stop() {
            continue;
        }
        let had_token = task.send().ok();
        if had_token.is_none() {
            failed_servers.push(server);
        }
        with_task_list(|list| list.tasks.retain_mut(|listed| listed.id != task.id || listed.reschedule(had_token)));
    }
}

impl Task {
    /// Sends the task's script, and returns whether the lock had our token.
    fn send(&self) -> Result<bool> {
        let lock = &self.lock;
        let lease = millis(lock.lease).to_string();
        match self.kind {
            TaskKind::Renew => lock.run(&CONFIRM, &[lock.token.as_bytes(), lease.as_bytes(), b"0"]),
            TaskKind::Release { .. } => lock.run(&RELEASE, &[lock.token.as_bytes()]),
        }
    }

    /// Updates the task after an attempt, and returns whether the task stays in the list. `had_token` is `None` if the
    /// attempt failed.
    fn reschedule(&mut self, had_token: Option<bool>) -> bool {
        self.failed_at = had_token.is_none().then(Instant::now);
        match (&mut self.kind, had_token) {
            (TaskKind::Renew, None) => true,
            (TaskKind::Renew, Some(had_token)) => {
                self.due = Instant::now() + self.lock.lease / RENEWALS_PER_LEASE;
                had_token
            }
            (TaskKind::Release { give_up_at, .. }, None) => Instant::now() < *give_up_at,
            (TaskKind::Release { .. }, Some(true)) => false,
            (TaskKind::Release { misses, .. }, Some(false)) => {
                *misses += 1;
                *misses < MAX_RELEASE_MISSES
            }
        }
    }
}

impl LockAddress {
    fn new(location: &Location<'_>, token: &str, lease: Duration) -> Self {
        let addresses = match &location.executor.topology {
            Topology::Shards(shards) => vec![shards.address(location.place()).clone()],
            Topology::Cluster(cluster) => {
                cluster.seeds().iter().map(|seed| Address::fixed(Server::clone(seed))).collect()
            }
        };
        let is_in_cluster = location.executor.topology.shards().is_none();
        Self {
            addresses,
            is_in_cluster,
            // The lock's own shard is the only one of `addresses`.
            place: if is_in_cluster { location.place() } else { 0 },
            key: location.lock_key().to_vec(),
            token: token.to_owned(),
            lease,
        }
    }

    fn server_name(&self) -> String {
        self.addresses.first().map(Address::location).unwrap_or_default()
    }

    /// Runs a script on the lock through a temporary executor, and returns whether the lock had our token.
    fn run(&self, script: &'static Script, arguments: &[&[u8]]) -> Result<bool> {
        let options = Options { persistent: Some(false), read_timeout: TIMEOUT, ..Options::parse(&Value::Null)? };
        let executor = if self.is_in_cluster {
            executor_for_seeds(&self.addresses, ClientState::new(options))?
        } else {
            executor_for_addresses(self.addresses.clone(), ClientState::new(options))?
        };
        let response =
            executor.send(Batch::of_script(self.place, script, &[&self.key], arguments), executor.deadline());
        response.reply(0).map(|reply| reply.is("held") || reply.int() == Some(1))
    }
}
