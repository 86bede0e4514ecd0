//! Merges the replies of several shards, or the replies of a transaction, into one outcome. No I/O.

use std::mem;

use super::execution::Execution;
use super::plan::{Handling, HandlingKind, Plan};
use super::response::{Outcome, Partial, PartialResults, Response, Span};
use super::sender::Part;
use crate::command::{Access, Merge, Request, Routing, Timeout};
use crate::config::OnFailure;
use crate::error::{Error, ErrorKind, Result};
use crate::resp::{ErrorLine, Item};
use crate::system::random_index;

impl Execution<'_> {
    /// Turns the outcomes of the parts into those of the requests and transactions.
    #[inline(always)]
    pub fn merge(&mut self, plan: &Plan) {
        // With no special handling, each request is one part.
        if !plan.handlings.is_empty() {
            self.merge_handlings(plan);
        }
    }

    fn merge_handlings(&mut self, plan: &Plan) {
        let mut part_outcomes = mem::take(&mut self.response.outcomes);
        let mut next = 0;
        for handling in &plan.handlings {
            self.response.outcomes.extend(part_outcomes[next..handling.parts.start].iter_mut().map(mem::take));
            let merged = self.merge_handling(
                handling,
                &plan.parts[handling.parts.clone()],
                &mut part_outcomes[handling.parts.clone()],
            );
            self.response.outcomes.push(merged);
            next = handling.parts.end;
        }
        self.response.outcomes.extend(part_outcomes[next..].iter_mut().map(mem::take));
    }

    fn merge_handling(&self, handling: &Handling, parts: &[Part], outcomes: &mut [Outcome]) -> Outcome {
        let requests = &self.batch.requests[handling.requests.clone()];
        let name = |position: usize| self.executor.topology.name(parts[position].place);
        match &handling.kind {
            HandlingKind::Skip => outcome_without_command(&requests[0]),
            HandlingKind::Merge(how @ (Merge::SignOfLife | Merge::Info), keys) => {
                merge_shards(self.response, *how, requests[0].access, &self.without_outages(outcomes), keys, &name)
            }
            HandlingKind::Merge(how @ (Merge::Total | Merge::Identical), keys) => {
                merge_shards(self.response, *how, requests[0].access, &without_empty_deletes(outcomes), keys, &name)
            }
            HandlingKind::Merge(how, keys) => {
                merge_shards(self.response, *how, requests[0].access, outcomes, keys, &name)
            }
            HandlingKind::AbortedTransaction => Outcome::Aborted { requests: requests.len() as u32, error: None },
            // A handover has planned and sent this transaction again, and has merged it already.
            HandlingKind::Transaction(_) if matches!(outcomes[0], Outcome::Committed(_) | Outcome::Aborted { .. }) => {
                mem::take(&mut outcomes[0])
            }
            HandlingKind::Transaction(_) => {
                let mut merged = merge_transaction(self.response, requests, &outcomes[0], &|| name(0));
                if let Outcome::Committed(inner) = &mut merged {
                    for (request, outcome) in requests.iter().zip(inner) {
                        if request.spec.timeout == Some(Timeout::AckMillis) {
                            *outcome = self.checked_wait_outcome(mem::take(outcome), parts[0].place);
                        }
                    }
                }
                merged
            }
            _ => mem::take(&mut outcomes[0]),
        }
    }

    /// Leaves out the outcomes of the shards that are down, if `on_failure` allows that and any shard is up.
    fn without_outages(&self, outcomes: &[Outcome]) -> Vec<Outcome> {
        let is_up = |outcome: &&Outcome| !outcome.error().is_some_and(Error::is_outage);
        let up: Vec<Outcome> = outcomes.iter().filter(is_up).cloned().collect();
        if up.is_empty() || self.executor.options().on_failure == OnFailure::Throw { outcomes.to_vec() } else { up }
    }
}

/// Leaves out the shards on which a script has called DEL with an empty list of matches, unless all shards have.
fn without_empty_deletes(outcomes: &[Outcome]) -> Vec<Outcome> {
    let is_empty_delete =
        |outcome: &Outcome| outcome.error().and_then(Error::reply).is_some_and(ErrorLine::lacks_arguments_in_script);
    let others: Vec<Outcome> = outcomes.iter().filter(|outcome| !is_empty_delete(outcome)).cloned().collect();
    let have_succeeded = !others.is_empty() && others.iter().all(|outcome| outcome.error().is_none());
    if have_succeeded { others } else { outcomes.to_vec() }
}

/// Returns the outcome of a request that was given an empty list, and so was not sent.
pub fn outcome_without_command(request: &Request) -> Outcome {
    if request.spec.routing == Routing::Split(Merge::InKeyOrder) {
        Outcome::List(Box::default())
    } else {
        Outcome::Skipped
    }
}

/// Merges the outcomes of a request's parts. `keys` has the positions of each part's keys in the request, and `name`
/// returns the address of a part's shard.
pub fn merge_shards(
    response: &Response,
    how: Merge,
    access: Access,
    outcomes: &[Outcome],
    keys: &[Vec<u32>],
    name: &dyn Fn(usize) -> String,
) -> Outcome {
    // If all shards reject the command itself, as for a syntax error, that is one failure and not a partial result.
    let is_about_command =
        |outcome: &Outcome| outcome.error().and_then(Error::reply).is_some_and(ErrorLine::is_about_command);
    if outcomes.iter().all(is_about_command) {
        return outcomes.first().cloned().unwrap_or(Outcome::Skipped);
    }
    let checked = |(position, outcome): (usize, &Outcome)| match outcome.span()? {
        span if how == Merge::InKeyOrder && response.at(span).item() != Item::Array(keys[position].len()) => {
            Err(Error::on_shard(ErrorKind::Connection, &name(position), "unexpected reply"))
        }
        span => Ok(span),
    };
    let replies: Vec<Result<Span>> = outcomes.iter().enumerate().map(checked).collect();
    let Some(mut error) = joined_error(&replies) else {
        return merge_replies(response, how, replies.into_iter().flatten().collect(), keys, name);
    };
    if access != Access::Read && replies.iter().any(Result::is_ok) {
        error = error.with_remark(error.kind(), "the other shards did their part");
    }
    let results = match how {
        Merge::InKeyOrder => PartialResults::ByKey(results_by_key(response, replies, keys)),
        _ => PartialResults::ByShard(results_by_shard(response, how, replies, name)),
    };
    Outcome::Partial(Box::new(Partial { error, results }))
}

fn joined_error(replies: &[Result<Span>]) -> Option<Error> {
    Error::join(replies.iter().filter_map(|reply| reply.as_ref().err()))
}

/// Returns the reply or the error for each key, in the order of the request.
#[cold]
fn results_by_key(response: &Response, replies: Vec<Result<Span>>, keys: &[Vec<u32>]) -> Vec<Result<Span>> {
    let mut results = Vec::new();
    for (positions, reply) in keys.iter().zip(replies) {
        match reply {
            Ok(span) => results.extend(positions.iter().zip(response.elements(span).map(Ok))),
            Err(error) => results.extend(positions.iter().map(|position| (position, Err(error.clone())))),
        }
    }
    results.sort_by_key(|&(position, _)| position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Returns each shard's outcome. A Cluster's node has a part for each slot, and has failed if any of those parts has.
#[cold]
fn results_by_shard(
    response: &Response,
    how: Merge,
    replies: Vec<Result<Span>>,
    name: &dyn Fn(usize) -> String,
) -> Vec<(String, Outcome)> {
    let mut groups: Vec<(String, Vec<Result<Span>>)> = Vec::new();
    for (address, reply) in (0..replies.len()).map(name).zip(replies) {
        match groups.iter_mut().find(|(known, _)| *known == address) {
            Some((_, group)) => group.push(reply),
            None => groups.push((address, vec![reply])),
        }
    }
    let how = if how == Merge::Sum { how } else { Merge::First };
    let merged = |group: Vec<Result<Span>>| match joined_error(&group) {
        Some(error) => Outcome::Failed(error),
        None => merge_replies(response, how, group.into_iter().flatten().collect(), &[], name),
    };
    groups.into_iter().map(|(address, group)| (address, merged(group))).collect()
}

/// Merges replies that are not errors. There must be at least one.
fn merge_replies(
    response: &Response,
    how: Merge,
    mut spans: Vec<Span>,
    keys: &[Vec<u32>],
    name: &dyn Fn(usize) -> String,
) -> Outcome {
    let first = spans[0];
    match how {
        Merge::First | Merge::Echo | Merge::SignOfLife => Outcome::Reply(first),
        Merge::Info => Outcome::List(spans.into()),
        Merge::Identical => {
            let encoded = |span| response.at(span).reader().reply().0;
            if spans.iter().all(|&span| encoded(span) == encoded(first)) {
                return Outcome::Reply(first);
            }
            let message = "the script has run on every shard, and their replies differ, so they cannot be made one";
            Outcome::Failed(Error::new(ErrorKind::CrossShard, message))
        }
        Merge::Total => {
            spans.retain(|&span| !response.at(span).is_nil());
            let how = match spans.first().map(|&span| response.at(span).item()) {
                None => return Outcome::Reply(first),
                Some(Item::Int(_)) => Merge::Sum,
                Some(Item::Array(_)) => Merge::Concat,
                Some(_) => Merge::Identical,
            };
            let kind_of = |span| mem::discriminant(&response.at(span).item());
            let are_alike = spans.iter().all(|&span| kind_of(span) == kind_of(spans[0]));
            merge_replies(response, if are_alike { how } else { Merge::Identical }, spans, keys, name)
        }
        Merge::Sum => {
            Outcome::Int(spans.iter().filter_map(|&span| response.at(span).int()).fold(0, i64::saturating_add))
        }
        Merge::Least => Outcome::Reply(spans.into_iter().min_by_key(|&span| response.at(span).int()).unwrap_or(first)),
        Merge::Concat => Outcome::List(spans.iter().flat_map(|&span| response.elements(span)).collect()),
        Merge::ByShard => Outcome::ByShard((0..).map(name).zip(spans).collect()),
        Merge::InKeyOrder => {
            let mut ordered = vec![first; keys.iter().map(Vec::len).sum()];
            for (positions, span) in keys.iter().zip(spans) {
                for (&position, element) in positions.iter().zip(response.elements(span)) {
                    ordered[position as usize] = element;
                }
            }
            Outcome::List(ordered.into())
        }
        Merge::Everywhere => {
            // Each element is 1 only if it is 1 on every shard.
            let mut merged: Vec<Span> = response.elements(first).collect();
            for span in spans {
                for (merged_element, element) in merged.iter_mut().zip(response.elements(span)) {
                    if response.at(element).int() != Some(1) {
                        *merged_element = element;
                    }
                }
            }
            Outcome::List(merged.into())
        }
        Merge::AnyOne => {
            spans.retain(|&span| !response.at(span).is_nil());
            Outcome::Reply(spans.get(random_index(spans.len().max(1))).copied().unwrap_or(first))
        }
    }
}

/// Gives each request of a transaction its element of EXEC's reply. The span of `outcome` starts at the reply to MULTI,
/// which is followed by one reply for each request that was sent, and then by the reply to EXEC.
pub fn merge_transaction(
    response: &Response,
    requests: &[Request],
    outcome: &Outcome,
    name: &dyn Fn() -> String,
) -> Outcome {
    let aborted = |error| Outcome::Aborted { requests: requests.len() as u32, error };
    let sent = requests.iter().filter(|request| request.routing != Routing::Nowhere).count();
    let span = match outcome.span() {
        Ok(span) => span,
        Err(error) => return aborted(Some(error)),
    };
    let exec = response.at(span).sequence().nth(1 + sent).unwrap_or_default();
    if exec.is_nil() {
        // A watched key has changed.
        return aborted(None);
    }
    if exec.item() != Item::Array(sent) {
        return aborted(Some(Error::new(ErrorKind::OutcomeUnknown, "unexpected reply to EXEC")));
    }
    let mut replies = exec.elements();
    let outcome_of = |request: &Request| {
        let reply = if request.routing == Routing::Nowhere { None } else { replies.next() };
        let Some(reply) = reply else { return outcome_without_command(request) };
        match reply.error() {
            Some(line) => Outcome::Failed(Error::from_reply(name(), line)),
            None => Outcome::Reply(response.span_of(reply, span)),
        }
    };
    Outcome::Committed(requests.iter().map(outcome_of).collect())
}
