//! Reports calls to the slow-call log and to the listeners of `onCall()` and `onEveryCall()`, and renders the metrics.
//!
//! [`report_call`] is a stage of the chain. It times the rest of the chain, and builds a [`Report`], which never holds
//! a stored value. Calls that the extension makes on behalf of a call are not reported separately: they only add their
//! servers to its report. A slow call is logged at once. Reports for a listener are queued, since no userland code may
//! run in the middle of a call.
//!
//! - `queue.rs`: the queue of reports for one listener.
//! - `metrics.rs`: the statistics in Prometheus's text format.

pub mod metrics;
mod queue;

use std::cell::{Cell, RefCell};
use std::time::Duration;

pub use queue::ReportQueue;

use crate::command::Batch;
use crate::error::{Error, Result, quoted};
use crate::exec::{CallOptions, Executor, Outcome, Response};
use crate::runtime;
use crate::system::{Instant, unix_time};

thread_local! {
    /// The number of live `ReportQueue`s, plus one while the slow-call log is on. An unobserved call reads only this.
    static OBSERVERS: Cell<usize> = const { Cell::new(0) };
    /// The threshold of the slow-call log, or 0 while the log is off.
    static SLOW_CALL_NANOS: Cell<u64> = const { Cell::new(0) };
    /// The servers that the observed call and its nested calls have used. `None` while no call is being observed.
    static SERVERS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// The description of one finished call.
#[derive(Clone)]
pub struct Report {
    /// The name of the command, or `MULTI` or `PIPELINE`.
    pub command: String,
    pub key: Option<Vec<u8>>,
    pub servers: Vec<String>,
    /// Unix time.
    pub started_at: Duration,
    pub took: Duration,
    pub error: Option<Error>,
    /// Whether the cache answered the whole call.
    pub is_cached: bool,
}

fn add_observer() {
    OBSERVERS.set(OBSERVERS.get() + 1);
}

fn remove_observer() {
    OBSERVERS.set(OBSERVERS.get() - 1);
}

/// Sets the threshold of the slow-call log. Zero turns the log off.
pub fn log_calls_slower_than(limit: Duration) {
    let nanos = u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX);
    let was_on = SLOW_CALL_NANOS.replace(nanos) > 0;
    if nanos > 0 {
        add_observer();
    }
    if was_on {
        remove_observer();
    }
}

/// Whether the slow-call log is on, or any client of this thread has a listener.
#[inline(always)]
pub fn is_wanted() -> bool {
    OBSERVERS.get() != 0
}

/// Runs `next`, the rest of the chain. Times and reports the call if the slow-call log or a listener wants reports.
#[inline(always)]
pub fn report_call(
    executor: &Executor,
    batch: &mut Batch,
    options: &CallOptions<'_>,
    next: impl FnOnce(&mut Batch) -> Result<Response>,
) -> Result<Response> {
    if !is_wanted() {
        return next(batch);
    }
    let observation = Observation::start();
    let response = next(batch);
    let report_queue = ReportQueue::of(&executor.state);
    observation.finish(batch, reported_key(batch, options), response.as_ref(), report_queue.as_deref());
    response
}

/// The measurement of a call in progress.
pub struct Observation {
    started: Instant,
    /// False if the call is nested in another observed call.
    is_outermost: bool,
}

impl Observation {
    pub fn start() -> Self {
        let is_outermost = SERVERS.with_borrow(Option::is_none);
        if is_outermost {
            SERVERS.set(Some(Vec::new()));
        }
        Self { started: Instant::now(), is_outermost }
    }

    /// Ends the measurement. Logs the call if it was slow, and adds its report to `report_queue` and to the queue of
    /// `onEveryCall()`. A nested call only records its servers.
    pub fn finish(
        self,
        batch: &Batch,
        key: Option<&[u8]>,
        response: std::result::Result<&Response, &Error>,
        report_queue: Option<&ReportQueue>,
    ) {
        let took = self.started.elapsed();
        let limit = Duration::from_nanos(SLOW_CALL_NANOS.get());
        // A blocking command is slow on purpose.
        let is_slow = !limit.is_zero() && took > limit && !batch.blocks;
        let queue_of_all = ReportQueue::of_all_clients();
        let is_reported = (is_slow || report_queue.is_some() || queue_of_all.is_some()) && !batch.requests.is_empty();
        if (is_reported || !self.is_outermost)
            && let Ok(response) = response
        {
            record_servers(response);
        }
        if !is_reported || !self.is_outermost {
            return;
        }
        let report = Report {
            command: reported_command(batch),
            key: key.map(<[u8]>::to_vec),
            servers: SERVERS.take().unwrap_or_default(),
            started_at: unix_time().saturating_sub(took),
            took,
            error: match response {
                Ok(response) => joined_error(response),
                Err(error) => Some(error.clone()),
            },
            is_cached: response.is_ok_and(is_answered_by_cache),
        };
        if is_slow {
            runtime::log(&report.log_line());
        }
        if let Some(queue_of_all) = queue_of_all {
            queue_of_all.add(report.clone());
        }
        if let Some(report_queue) = report_queue {
            report_queue.add(report);
        }
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        if self.is_outermost {
            SERVERS.take();
        }
    }
}

fn record_servers(response: &Response) {
    SERVERS.with_borrow_mut(|servers| {
        let servers = servers.get_or_insert_default();
        for source in response.server_responses.iter().filter(|sent| !sent.is_from_cache) {
            let host = source.server.host.to_string();
            if !servers.contains(&host) {
                servers.push(host);
            }
        }
    });
}

fn is_answered_by_cache(response: &Response) -> bool {
    matches!(&response.server_responses[..], [only] if only.is_from_cache) && joined_error(response).is_none()
}

fn reported_command(batch: &Batch) -> String {
    let is_one_transaction = matches!(&batch.transactions[..], [only] if only.len() == batch.requests.len());
    match &batch.requests[..] {
        _ if is_one_transaction => "MULTI".to_owned(),
        [first, others @ ..] if others.is_empty() || is_one_command_for_all(batch) => batch.printable_name(first),
        _ => "PIPELINE".to_owned(),
    }
}

/// Whether the batch sends the same command to places that the extension chose, as Redlock does to its servers.
fn is_one_command_for_all(batch: &Batch) -> bool {
    let name = batch.requests.first().map(|first| batch.name(first));
    batch.requests.iter().all(|request| request.routing.chosen_place().is_some() && Some(batch.name(request)) == name)
}

/// Returns the key for a report: the first key of the call's key group, or of its only command.
///
/// The extension's own commands report no key, since a session's key is a secret. Neither does an unknown command,
/// whose first argument may be a value.
fn reported_key<'a>(batch: &'a Batch, options: &'a CallOptions<'a>) -> Option<&'a [u8]> {
    if let Some(group) = options.group {
        return (!group.is_secret).then_some(&group.first.full);
    }
    let [only] = &batch.requests[..] else { return None };
    if !only.spec.is_listed || only.routing.chosen_place().is_some() || !batch.transactions.is_empty() {
        return None;
    }
    batch.keys(only).next().map(|key| key.full)
}

/// Joins the errors of all outcomes, including the errors inside transactions.
fn joined_error(response: &Response) -> Option<Error> {
    fn errors(outcome: &Outcome) -> Vec<&Error> {
        match outcome {
            Outcome::Committed(inner) => inner.iter().filter_map(Outcome::error).collect(),
            Outcome::Aborted { error, .. } => error.iter().collect(),
            _ => outcome.error().into_iter().collect(),
        }
    }
    Error::join(response.outcomes.iter().flat_map(errors))
}

impl Report {
    /// Formats the report for the slow-call log. The key, the servers and the error are escaped, so the result is
    /// always one line.
    fn log_line(&self) -> String {
        let key = self.key.as_deref().map(|key| format!(" {}", quoted(key))).unwrap_or_default();
        let error = match &self.error {
            Some(error) => format!(": {}", quoted(error.message().as_bytes())),
            None => String::new(),
        };
        let command = &self.command;
        let servers = self.servers.join(", ");
        let servers = servers.as_bytes().escape_ascii();
        let seconds = self.took.as_secs_f64();
        format!("redis_shard: slow call: {command}{key} on {servers} took {seconds:.6} s{error}")
    }
}
