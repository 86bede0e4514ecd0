//! Moves keys between shards: for a rename across shards, and for resharding, which is a change of the shard list.
//!
//! A *layout* is a shard list with its way of hashing keys. While resharding, a client has two: the *previous* layout,
//! from the option `previous`, and the *new* layout. A key's *old shard* and *new shard* are where those two put it.
//! As in the rest of the crate, a *place* identifies a shard, a *batch* holds the requests of one call or pipeline, and
//! a *part* is what one place gets of a request.
//!
//! Resharding has two phases, and the *handover* is the switch between them:
//!
//! 1. Before the handover, clients use the previous layout, and no key moves.
//! 2. After the handover, clients use the new layout. Each call first moves its own keys from their old shards, while
//!    a rebalance moves all other keys.
//!
//! So a key is in use on only one shard at any time. Without the option `handover`, a client is in the second phase
//! from the start.
//!
//! | Module | Job |
//! | --- | --- |
//! | `handover` | Switches all clients from the previous layout to the new one, with no downtime |
//! | `on_demand` | Moves the keys that a call is about to use |
//! | `rebalance` | Scans the previous shards, and moves the keys that no call has asked for |
//! | `relocate` | Retries or resumes a key's move until it is complete, when several clients compete for the key |
//! | `sweep` | Lets a flush, or a script that deletes on every shard, reach the keys that are on their way |
//! | `duplicates` | Marks the keys that exist on both their old and their new shard |
//! | `moves` | The journalled move, which takes one key to another shard and never loses it |
//! | `durability` | Waits until a write would survive a failover, before the next write relies on it |
//! | `recover` | Completes or rolls back the moves of clients that have died |

mod duplicates;
mod durability;
pub mod handover;
pub mod moves;
pub mod on_demand;
pub mod rebalance;
pub mod recover;
mod relocate;
mod sweep;

use crate::command::Batch;
use crate::error::Result;
use crate::exec::execution::Execution;
use crate::exec::plan::Plan;
use crate::exec::{CallOptions, Executor, Response};
use crate::routing::Shards;

/// Runs a batch as the resharding stage of the chain in `client::chain`. Unless resharding, it only calls `next`.
///
/// While resharding it does not call `next`. Its work falls between the steps of `exec::plan_and_send`, so it takes
/// those steps itself.
#[inline(always)]
pub fn follow_layout_change(
    executor: &Executor,
    batch: &mut Batch,
    options: &CallOptions<'_>,
    next: impl FnOnce(&Executor, &mut Batch, &CallOptions<'_>) -> Result<Response>,
) -> Result<Response> {
    if !executor.topology.is_resharding() {
        next(executor, batch, options)
    } else if sweep::is_sweep(batch) {
        sweep::run_twice(executor, || execute_while_resharding(executor, batch, options))
    } else {
        execute_while_resharding(executor, batch, options)
    }
}

#[cold]
fn execute_while_resharding(executor: &Executor, batch: &mut Batch, options: &CallOptions<'_>) -> Result<Response> {
    let mut response = Response::default();
    match executor.topology.shards().and_then(Shards::handover_id) {
        Some(_) => handover::execute_with_handover(executor, batch, options, &mut response)?,
        None => move_keys_and_send(executor, batch, options, &mut response)?,
    }
    Ok(response)
}

/// Plans and sends a batch. Before the handover, the batch is guarded if it needs that. After the handover, its keys
/// are first moved to their new shards.
///
/// Planning comes first, so that no key moves for a batch that the planner rejects. `response` may hold the servers'
/// responses to an earlier plan, but no outcomes.
fn move_keys_and_send(
    executor: &Executor,
    batch: &mut Batch,
    options: &CallOptions<'_>,
    response: &mut Response,
) -> Result<()> {
    let is_guarded = executor.topology.awaits_handover() && handover::needs_guard(executor, batch, options);
    let mut plan = Plan::default();
    plan.fill(executor, batch, options)?;
    on_demand::move_batch_keys(executor, batch, options)?;
    let mut execution = Execution::new(executor, batch, options, &plan, response);
    if is_guarded {
        handover::send_plan_guarded(&mut execution, &plan);
    } else {
        execution.send_plan(&mut plan);
    }
    execution.merge(&plan);
    Ok(())
}

/// Returns the first error in `response`, for commands whose replies are of no other interest.
fn require_success(response: &Response) -> Result<()> {
    for reply in response.replies() {
        reply?;
    }
    Ok(())
}
