//! The outcomes of a batch as PHP values, with false or an exception for each request that failed.
//!
//! A single call throws its failure. A pipeline or a transaction first builds all its results, with an exception object
//! for each failed request, and then throws one exception that carries them. So one failure loses no other result.
//! `partial` does the same within a request that spans shards.

mod partial;

use std::collections::HashMap;
use std::slice;

use super::prelude::*;
use crate::alias::info;
use crate::client::{Client, Mode};
use crate::command::{Batch, Merge, Request, Routing, Words};
use crate::error::quoted;
use crate::exec::{Outcome, Response};
use crate::php::convert::reply::Decoder;
use crate::php::exceptions;
use crate::resp::{Item, Reply, encode};

/// Builds the PHP results of a batch from its response.
pub struct Results<'a> {
    client: &'a Client,
    batch: &'a Batch,
    response: &'a Response,
    decoder: Decoder,
}

/// The failures of a pipeline or a transaction.
#[derive(Default)]
struct Failures {
    errors: Vec<Error>,
    /// The exception objects by message, so that a million commands on one dead shard share one exception.
    objects: HashMap<String, Zval>,
}

impl<'a> Results<'a> {
    #[inline]
    pub fn new(client: &'a Client, batch: &'a Batch, response: &'a Response) -> Self {
        Self { client, batch, response, decoder: Decoder::new(client.executor.options().format.clone()) }
    }

    /// Returns the result of a batch with a single request.
    #[inline(always)]
    pub fn of_call(&self) -> Result<Zval> {
        self.of_request(0)
    }

    /// Returns the result of the request at `index`. The batch must have no transaction.
    #[inline(always)]
    pub fn of_request(&self, index: usize) -> Result<Zval> {
        let request = &self.batch.requests[index];
        let outcome = &self.response.outcomes[index];
        engine::catching_fatal(|| self.value(request, outcome))
            .map_err(|error| self.throw_partial(request, outcome, error))
    }

    /// Returns whether an exception carries the results of the requests that succeeded. phpredis's exceptions cannot.
    fn keeps_results(&self) -> bool {
        self.client.executor.options().errors.keeps_results
    }

    /// Returns the elements of a page, without its cursor.
    pub fn of_scan(&self) -> Result<Zval> {
        let request = &self.batch.requests[0];
        let outcome = &self.response.outcomes[0];
        let missed = self.client.miss(self.batch, request, outcome);
        let Some(page) = self.response.reply(0).ok().or(missed.as_deref().map(Reply)) else { return self.of_call() };
        engine::catching_fatal(|| {
            self.decoder.value(request.shape, page.fields::<2>()[1], self.batch.arguments(request))
        })
    }

    /// Returns the results of a pipeline or a transaction. If any command failed, this throws an exception that carries
    /// them.
    pub fn of_exec(&self, mode: Mode) -> Result<Zval> {
        let requests = &mut self.batch.requests.iter();
        let mut failures = Failures::default();
        let results = engine::catching_fatal(|| match &self.response.outcomes[..] {
            [transaction] if mode == Mode::Multi => self.next(transaction, requests, &mut failures),
            outcomes => self.list(outcomes, requests, &mut failures),
        })?;
        match Error::join(&failures.errors) {
            Some(error) => Err(exceptions::throw(&error, Some(results).filter(Zval::is_array))),
            None => Ok(results),
        }
    }

    /// Returns the results of `outcomes` as a list. It advances `requests` past the requests of those outcomes.
    fn list(
        &self,
        outcomes: &[Outcome],
        requests: &mut slice::Iter<'_, Request>,
        failures: &mut Failures,
    ) -> Result<Zval> {
        engine::list(outcomes.iter(), |outcome| match self.unconverted_string(requests.as_slice().first(), outcome) {
            Some(bytes) => {
                requests.next();
                Ok(engine::string(bytes))
            }
            None => self.next(outcome, requests, failures),
        })
    }

    /// Returns the bytes of the commonest result: a string that goes through no serializer.
    #[inline(always)]
    fn unconverted_string(&self, request: Option<&Request>, outcome: &Outcome) -> Option<&[u8]> {
        let (Outcome::Reply(span), true) = (outcome, self.decoder.gives_strings_as_they_are(request?.shape)) else {
            return None;
        };
        if let Item::Bulk(bytes) = self.response.at(*span).item() { Some(bytes) } else { None }
    }

    /// Returns the result of the next request or transaction, or the exception object for its failure.
    #[inline(never)]
    fn next(
        &self,
        outcome: &Outcome,
        requests: &mut slice::Iter<'_, Request>,
        failures: &mut Failures,
    ) -> Result<Zval> {
        let value = match outcome {
            Outcome::Committed(inner) => return self.list(inner, requests, failures),
            Outcome::Aborted { requests: count, error } => {
                for _ in 0..*count {
                    requests.next();
                }
                error.as_ref().map_or(Ok(engine::boolean(false)), |error| false_for(self.client, error, None, None))
            }
            _ => {
                let Some(request) = requests.next() else { return Ok(engine::null()) };
                self.value(request, outcome).or_else(|error| self.partial_exception(request, outcome, error, failures))
            }
        };
        value.or_else(|error| if self.keeps_results() { failures.exception_for(error) } else { Err(error) })
    }

    #[inline(always)]
    fn value(&self, request: &Request, outcome: &Outcome) -> Result<Zval> {
        match outcome {
            Outcome::Reply(span) => {
                self.decoder.value(request.shape, self.response.at(*span), self.batch.arguments(request))
            }
            _ => self.value_without_reply(request, outcome),
        }
    }

    #[inline(never)]
    fn value_without_reply(&self, request: &Request, outcome: &Outcome) -> Result<Zval> {
        let Self { batch, response, decoder, .. } = self;
        match outcome {
            Outcome::Int(number) => Ok(Decoder::int(request.shape, *number)),
            Outcome::List(spans) if request.routing == Routing::EveryShard(Merge::Info) => {
                let text = info::merge(spans.iter().filter_map(|&span| response.at(span).bytes()));
                let mut reply = Vec::new();
                encode::bulk(&mut reply, text.as_bytes());
                decoder.value(request.shape, Reply(&reply), batch.arguments(request))
            }
            Outcome::List(spans) => decoder.elements(request.shape, spans.iter().map(|span| response.at(*span))),
            Outcome::ByShard(shards) => {
                let mut map = engine::Map::with_capacity(shards.len());
                for (address, span) in shards {
                    map.insert(
                        address.as_bytes(),
                        decoder.value(request.shape, response.at(*span), batch.arguments(request))?,
                    );
                }
                Ok(map.finish())
            }
            Outcome::Failed(error) => self.failed(request, outcome, error),
            Outcome::Partial(partial) => self.failed(request, outcome, &partial.error),
            Outcome::Skipped => Ok(engine::boolean(false)),
            _ => outcome.span().map(|_| engine::null()),
        }
    }

    /// Returns the result of a failed request: a miss or false where the options allow that, and otherwise the error.
    fn failed(&self, request: &Request, outcome: &Outcome, error: &Error) -> Result<Zval> {
        if let Some(reply) = self.client.miss(self.batch, request, outcome) {
            return self.with_misses(request, outcome, Reply(&reply));
        }
        if self.client.ignores_failed_write(self.batch, request, error) {
            return Ok(engine::boolean(false));
        }
        let subject =
            || format!("{} {}", self.batch.printable_name(request), quoted(self.batch.arguments(request).at(0)));
        false_for(self.client, error, Some(request), request.raises_notice.then(subject))
    }
}

/// Returns false for an error reply that the option `errors` tolerates, and otherwise the error. It may raise a notice,
/// which names the call as `subject`.
#[cold]
pub fn false_for(client: &Client, error: &Error, request: Option<&Request>, subject: Option<String>) -> Result<Zval> {
    if let Some(notice) = client.tolerate(error, request, subject)? {
        engine::notice(&notice)?;
    }
    Ok(engine::boolean(false))
}

impl Failures {
    /// Notes a failure, and returns the exception object that goes into the list of results for it.
    #[cold]
    fn exception_for(&mut self, error: Error) -> Result<Zval> {
        if error.kind() == ErrorKind::Auth {
            // A pending exception comes from the closure of `auth`, and is for the caller.
            engine::check_not_exiting()?;
        }
        // An error handler or a `__wakeup` that throws must not cost the other commands their results.
        if let Some(thrown) = engine::catch() {
            self.errors.push(Error::refused("userland code threw while a result was read; see getResults()"));
            return Ok(thrown);
        }
        if let Some(object) = self.objects.get(error.message()) {
            return Ok(object.shallow_clone());
        }
        let object = exceptions::to_object(&error)?;
        self.objects.insert(error.message().to_owned(), object.shallow_clone());
        self.errors.push(error);
        Ok(object)
    }
}
