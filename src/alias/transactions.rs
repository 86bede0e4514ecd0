//! The option `cross_shard_multi`, for programs that use MULTI only to save round trips.

use std::ops::Range;

use crate::client::Client;
use crate::command::{Batch, Routing};
use crate::error::Result;
use crate::exec::{Outcome, Response};
use crate::routing::Shards;
use crate::routing::placement::tag_or_key;
use crate::value::Value;

/// What becomes of a transaction whose keys may be on several shards.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CrossShardMulti {
    /// It throws if they are, and nothing is sent.
    #[default]
    Throw,
    /// It is sent as a pipeline, and so is not atomic.
    Pipeline,
}

impl CrossShardMulti {
    pub fn parse(value: &Value<'_>) -> Result<Self> {
        value.choice(&[("throw", Self::Throw), ("pipeline", Self::Pipeline)])
    }
}

/// Executes a batch under `CrossShardMulti::Pipeline`. The response has the outcomes that the transactions would give.
///
/// A transaction stays one if keys are watched, or if all its keys have one tag. Where the keys happen to be does not
/// count, so a transaction is atomic either always or never.
pub fn execute_as_pipelines(client: &Client, batch: &mut Batch) -> Result<Response> {
    if !client.watched().is_empty() {
        return client.execute(batch);
    }
    let uses_tags = client.executor.topology.shards().is_none_or(Shards::uses_tags);
    let transactions = std::mem::take(&mut batch.transactions);
    let stay_atomic: Vec<bool> = transactions.iter().map(|range| has_one_tag(batch, range, uses_tags)).collect();
    let marked = transactions.iter().zip(&stay_atomic);
    batch.transactions = marked.clone().filter(|(_, is_atomic)| **is_atomic).map(|(range, _)| range.clone()).collect();
    let mut response = client.execute(batch)?;

    let mut outcomes = std::mem::take(&mut response.outcomes).into_iter();
    let mut next_request = 0;
    for (range, &is_atomic) in marked {
        response.outcomes.extend(outcomes.by_ref().take(range.start - next_request));
        if is_atomic {
            response.outcomes.extend(outcomes.next());
        } else {
            response.outcomes.push(Outcome::Committed(outcomes.by_ref().take(range.len()).collect()));
        }
        next_request = range.end;
    }
    response.outcomes.extend(outcomes);
    Ok(response)
}

/// Returns whether the requests belong to one shard in any layout. A blocking command counts as such a request, since
/// outside a transaction it would wait.
fn has_one_tag(batch: &Batch, range: &Range<usize>, uses_tags: bool) -> bool {
    let requests = &batch.requests[range.clone()];
    if requests.iter().any(|request| batch.timeout_position(request).is_some()) {
        return true;
    }
    let keys = requests.iter().flat_map(|request| batch.keys(request));
    let mut tags = keys.map(|key| if uses_tags { tag_or_key(key.full) } else { key.full });
    let first = tags.next();
    tags.all(|tag| Some(tag) == first)
        && !requests.iter().any(|request| matches!(request.routing, Routing::EveryShard(_)))
}
