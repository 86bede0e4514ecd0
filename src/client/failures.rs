//! The options that turn some errors into results.
//!
//! With `errors`, an error reply can give false. With `on_failure => 'miss'`, a read from a shard that is down gives
//! what a missing key would give. With `'ignore'`, a write to that shard also gives false.

use super::Client;
use crate::command::{Access, Batch, Request};
use crate::config::OnFailure;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Outcome, PartialResults, Response};

impl Client {
    /// Records an error reply for `getLastError()`. Returns `Ok` if the caller gets false for it, and otherwise the
    /// error.
    ///
    /// `subject` names a call that raises a PHP notice when it gives false. The `Ok` then has the text of that notice.
    #[cold]
    pub fn tolerate(
        &self,
        error: &Error,
        request: Option<&Request>,
        subject: Option<String>,
    ) -> Result<Option<String>> {
        let Some(line) = error.reply() else { return Err(error.clone()) };
        let text = if error.remark().is_empty() { line.text() } else { error.to_string() };
        self.executor.state.last_error.replace(Some(text.clone()));
        let policy = self.executor.options().errors;
        let gives_array = request.is_some_and(|request| request.shape.is_array());
        let is_write = request.is_some_and(|request| request.access != Access::Read);
        let is_false = (policy.false_for_command_errors && line.is_about_command())
            || (policy.false_for_array_results && gives_array)
            || (policy.false_for_writes && is_write);
        if !is_false || (policy.throws_for_redirects && line.code().is_redirect()) {
            return Err(error.clone());
        }
        let subject = subject.filter(|_| policy.raises_notices);
        Ok(subject.map(|subject| format!("RedisShard: {subject} failed on {}: {text}", error.shards().join(", "))))
    }

    /// Returns false under a WATCH, since a read then decides a write and must not be made up.
    fn allows_misses(&self) -> bool {
        self.executor.options().on_failure != OnFailure::Throw && self.watches.is_empty()
    }

    /// Returns the reply that missing keys would give, if that may stand for the failures in `outcome`. The failures
    /// are then recorded for `getLastError()`.
    #[cold]
    pub fn miss(&self, batch: &Batch, request: &Request, outcome: &Outcome) -> Option<Vec<u8>> {
        let error = outcome.error()?;
        if !self.allows_misses() || !has_only_outages(outcome) {
            return None;
        }
        let reply = batch.reply_for_missing_keys(request)?;
        self.executor.state.last_error.replace(Some(error.to_string()));
        Some(reply)
    }

    /// Returns whether `request` is a write that gives false after `error`. The error is then recorded for
    /// `getLastError()`.
    #[cold]
    pub fn ignores_failed_write(&self, batch: &Batch, request: &Request, error: &Error) -> bool {
        let is_lost = error.is_outage() || error.kind() == ErrorKind::OutcomeUnknown;
        let is_ignored = is_lost && self.may_ignore(batch, request);
        if is_ignored {
            self.executor.state.last_error.replace(Some(error.to_string()));
        }
        is_ignored
    }

    /// Returns false for a blocking command, whose caller would take false for a timeout and call again at once.
    fn may_ignore(&self, batch: &Batch, request: &Request) -> bool {
        self.executor.options().on_failure == OnFailure::Ignore
            && self.watches.is_empty()
            && request.access == Access::Write
            && batch.timeout_position(request).is_none()
    }

    /// Turns the error of a whole batch into a failed outcome for each request, if none of them would throw. A whole
    /// batch fails, for example, if its keys cannot be moved from their old shard.
    #[cold]
    pub(super) fn allow_misses_for_unsent(&self, batch: &Batch, response: &mut Result<Response>) {
        let Err(error) = response else { return };
        let can_miss = |request| batch.reply_for_missing_keys(request).is_some() || self.may_ignore(batch, request);
        if self.allows_misses()
            && error.is_outage()
            && batch.transactions.is_empty()
            && batch.requests.iter().all(can_miss)
        {
            *response = Ok(Response::all_failed(error, batch.requests.len()));
        }
    }
}

fn has_only_outages(outcome: &Outcome) -> bool {
    let Outcome::Partial(partial) = outcome else { return outcome.error().is_some_and(Error::is_outage) };
    match &partial.results {
        PartialResults::ByKey(results) => {
            results.iter().filter_map(|result| result.as_ref().err()).all(Error::is_outage)
        }
        PartialResults::ByShard(shards) => {
            shards.iter().filter_map(|(_, outcome)| outcome.error()).all(Error::is_outage)
        }
    }
}
