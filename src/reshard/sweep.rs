//! Runs a command that deletes keys on every shard, so that it also reaches the keys that are on their way.
//!
//! A key in the middle of a move is on neither shard under its own name. It would outlast a flush, or a script that
//! deletes by pattern, and then land with its old value. So such a command runs twice. After the first run, no key that
//! it deletes can begin a move. Then the moves under way are completed, and the second run finds the keys that landed.

use super::moves::Purpose;
use super::recover::resume_moves;
use crate::command::{Access, Batch, Routing};
use crate::error::{Error, Result};
use crate::exec::{Executor, Outcome, Response};

/// Returns whether the batch is only a flush, or only a script that writes on every shard.
pub fn is_sweep(batch: &Batch) -> bool {
    let ([request], []) = (&batch.requests[..], &batch.transactions[..]) else { return false };
    matches!(request.routing, Routing::EveryShard(_))
        && request.access == Access::Write
        && (request.spec.is_script || batch.is_flush(request))
}

/// Calls `run` twice. Returns the first response, with the larger of two counts, unless a later step has failed.
pub fn run_twice(executor: &Executor, mut run: impl FnMut() -> Result<Response>) -> Result<Response> {
    let mut first = run()?;
    if first.outcomes.iter().any(|outcome| outcome.error().is_some()) {
        return Ok(first);
    }
    match complete_moves(executor).and_then(|()| run()) {
        Err(error) => return Ok(Response::all_failed(&error, 1)),
        Ok(second) => match (&mut first.outcomes[..], &second.outcomes[..]) {
            ([Outcome::Int(count)], [Outcome::Int(later_count)]) => *count = (*count).max(*later_count),
            (_, [outcome]) if outcome.error().is_some_and(|error| error.reply().is_none()) => return Ok(second),
            _ => {}
        },
    }
    Ok(first)
}

fn complete_moves(executor: &Executor) -> Result<()> {
    let recovery = resume_moves(executor, |entry| entry.purpose == Purpose::Reshard)?;
    Error::join(&recovery.failures).map_or(Ok(()), Err)
}
