//! Sends a batch of commands, and gives each command its outcome. This is the last stage of the chain.
//!
//! `plan_and_send` has three steps:
//!
//! 1. **Plan.** The batch is cut into parts, each for one place, or it is refused with nothing sent. A GET is one part.
//!    An MGET has a part for each place of its keys, and a transaction is a single part.
//! 2. **Send.** The `Sender` routes each part to a server, and does one `net::exchange` with all those servers. That is
//!    a *round*. A part that was redirected or lost goes into another round, if `retry` and `order` allow.
//! 3. **Merge.** The replies to a request that was split, or to a transaction, become one outcome.
//!
//! A write is sent again only if the first try is known to have changed nothing, and never behind a later write to
//! the same place. So no write runs twice, and the commands of one place keep their order. The one exception is an ASK
//! for a single key, which shows that no later command has touched that key.
//!
//! | Module | Job |
//! | --- | --- |
//! | `executor` | `Executor`: the servers, options and connections that batches are sent with |
//! | `chain` | The trait through which this stage and the others call the stages above them |
//! | `plan`, `colocate` | Step 1, and the check that a command's keys are on one shard |
//! | `execution` | Takes a plan's parts through step 2 in their order |
//! | `sender`, `rounds` | The retry loop, and one round of it |
//! | `retry`, `order`, `reconnect` | Whether and when a part is sent again |
//! | `merge`, `response` | Step 3, and its result |
//! | `watch`, `acks` | What WATCH and WAIT need to remember between calls |
//! | `rename`, `proxy` | Servers that refuse RENAME, and proxies that refuse more |

pub mod acks;
mod chain;
pub mod colocate;
pub mod execution;
mod executor;
mod merge;
mod order;
pub mod plan;
mod proxy;
pub mod reconnect;
pub mod rename;
pub mod response;
mod retry;
mod rounds;
pub mod sender;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

pub use chain::Chain;
use execution::Execution;
pub use executor::{ClientState, Executor, PrefixedKey};
use plan::Plan;
pub use response::{Outcome, PartialResults, Response, Span};
pub use sender::{Received, Sender};
pub use watch::Watches;

use crate::command::Batch;
use crate::config::Server;
use crate::error::Result;
use crate::net::ConnectionOptions;
use crate::routing::NodeBinding;
use crate::system::Instant;

/// Keys that are placed by the first of them, and so change shards together.
pub struct KeyGroup {
    pub first: PrefixedKey,
    pub others: Vec<Vec<u8>>,
    /// The names must stay out of logs and reports, as a session's must.
    pub is_secret: bool,
}

impl KeyGroup {
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        [&self.first.full].into_iter().chain(&self.others).map(Vec::as_slice)
    }
}

/// The options of one call. Every stage passes them down by reference.
#[derive(Clone, Copy)]
pub struct CallOptions<'a> {
    pub deadline: Instant,
    /// Set if the call is made on a PHP `Node`, which is bound to one shard.
    pub binding: Option<NodeBinding>,
    /// The watches that guard the batch's transactions.
    pub watches: Option<&'a Watches>,
    /// The keys that the batch uses, for a batch whose requests name their places themselves.
    pub group: Option<&'a KeyGroup>,
    pub connection: ConnectionOptions,
    /// The servers whose `run_id` the caller needs in the response, to detect a restart or a failover.
    pub needs_run_id_of: &'a [Arc<Server>],
    /// The batch's places belong to the previous layout, so its requests must fail once the handover has happened.
    pub fails_after_handover: bool,
}

impl CallOptions<'_> {
    /// Returns the default options, with a deadline.
    pub fn until(deadline: Instant) -> Self {
        Self {
            deadline,
            binding: None,
            watches: None,
            group: None,
            connection: ConnectionOptions::default(),
            needs_run_id_of: &[],
            fails_after_handover: false,
        }
    }
}

/// Runs this stage. After an `Err` none of the batch was sent. Otherwise each request or transaction has an outcome.
#[inline(always)]
pub fn plan_and_send(executor: &Executor, batch: &mut Batch, options: &CallOptions<'_>) -> Result<Response> {
    let mut response = Response::default();
    match plan::single_part(executor, batch, options) {
        Some(part) => Execution::send_single_part(executor, batch, options, part, &mut response),
        None => send_with_full_plan(executor, batch, options, &mut response)?,
    }
    Ok(response)
}

#[inline(never)]
fn send_with_full_plan(
    executor: &Executor,
    batch: &mut Batch,
    options: &CallOptions<'_>,
    response: &mut Response,
) -> Result<()> {
    let mut plan = Plan::default();
    plan.fill(executor, batch, options)?;
    let mut execution = Execution::new(executor, batch, options, &plan, response);
    execution.send_plan(&mut plan);
    execution.merge(&plan);
    Ok(())
}
