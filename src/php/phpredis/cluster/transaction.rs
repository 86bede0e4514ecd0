//! The transactions of `RedisCluster`. They take keys of any slots, so each slot gets a transaction of its own, and the
//! results are put back in the order of the calls.

use std::collections::HashMap;
use std::ops::Range;

use super::pipeline;
use crate::client::{Client, Mode};
use crate::command::{Batch, Command, Merge, Place, Request, Routing};
use crate::php::classes::commands::{GeneralPath, MethodFn, begin, command_of};
use crate::php::classes::prelude::*;
use crate::php::classes::results::Results;
use crate::php::phpredis::commands::{checked_values, false_with_warning, submit_row};
use crate::php::phpredis::connection_info::ConnectionInfo;
use crate::php::phpredis::transaction::mode;
use crate::routing::NodeBinding;
use crate::routing::placement::slot;

pub const METHODS: &[(&str, MethodFn)] = &[
    ("multi", multi),
    ("exec", exec),
    ("discard", discard),
    ("watch", watch),
    ("unwatch", unwatch),
    ("getmode", mode),
];

/// How the results of a call's requests are joined into the call's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JoinRule {
    Concat,
    Sum,
    AllTrue,
    /// For `msetnx()`: 1 or 0 for each key.
    ForEachKey,
}

/// A call that became several requests: one for each run of consecutive keys in the same slot.
pub struct SplitCall {
    /// The indexes of the call's requests in the batch.
    requests: Range<usize>,
    /// The number of keys in each request.
    key_counts: Vec<usize>,
    join_rule: JoinRule,
}

impl JoinRule {
    /// Returns the rule for a command, or `None` if the command cannot be split.
    pub fn of(row: &Command) -> Option<Self> {
        match row.spec.routing {
            Routing::Split(Merge::InKeyOrder) => Some(Self::Concat),
            Routing::Split(Merge::Sum) => Some(Self::Sum),
            Routing::Split(_) => Some(Self::AllTrue),
            _ => (row.name == "msetnx").then_some(Self::ForEachKey),
        }
    }
}

impl SplitCall {
    /// Turns the indexes of the call's requests into those of their results in a pipeline, where each of the
    /// `transactions` has one result.
    pub fn count_transactions_as_one(&mut self, transactions: &[Range<usize>]) {
        let earlier = transactions.iter().filter(|transaction| transaction.end <= self.requests.start);
        let start = earlier.fold(self.requests.start, |start, transaction| start + 1 - transaction.len());
        self.requests = start..start + self.requests.len();
    }

    fn join(&self, results: &[Zval]) -> Zval {
        let each = results.iter();
        match self.join_rule {
            JoinRule::AllTrue => engine::boolean(each.clone().all(Zval::is_true)),
            JoinRule::ForEachKey => {
                let flags = each.zip(&self.key_counts).flat_map(|(set, &count)| vec![i64::from(set.is_true()); count]);
                engine::list_of(flags.map(engine::int).collect::<Vec<_>>())
            }
            _ if each.clone().any(Zval::is_false) => engine::boolean(false),
            JoinRule::Sum => engine::int(each.filter_map(Zval::long).sum()),
            JoinRule::Concat => engine::list_of(each.flat_map(items).collect::<Vec<_>>()),
        }
    }
}

pub fn items(list: &Zval) -> Vec<Zval> {
    list.array().into_iter().flat_map(engine::entries).map(|(_, item)| item.shallow_clone()).collect()
}

/// The general path of the commands that take keys of any slots, such as `mget()` and `del()`.
pub struct MultiSlotPath;

impl GeneralPath for MultiSlotPath {
    fn run(call: &Call<'_>) -> Result<Zval> {
        let object = call.state::<ClientObject>()?;
        let command = command_of(call);
        let client = &object.client;
        let (Some(values), Some(join_rule)) = (checked_values(call, client, 0)?, JoinRule::of(command)) else {
            return Ok(engine::boolean(false));
        };
        let runs = runs_by_slot(client, &values, matches!(join_rule, JoinRule::AllTrue | JoinRule::ForEachKey));
        let needs_runs = match client.mode() {
            // A transaction inside a pipeline has one slot.
            Mode::Multi => !client.is_in_pipeline(),
            // The executor splits a request itself, except for MSETNX, which it keeps atomic.
            Mode::Atomic | Mode::Pipeline => join_rule == JoinRule::ForEachKey,
        };
        if runs.is_empty() || !needs_runs {
            return submit_row(call, client, &values, |_| Ok(()));
        }
        let add = |batch: &mut Batch| {
            let start = batch.requests.len();
            for run in &runs {
                if let Err(error) = client.encode(batch, command, &[run.clone(), Value::list([])]) {
                    batch.requests.truncate(start);
                    return Err(error);
                }
            }
            let key_counts = runs.iter().map(|run| run.entries().len()).collect();
            Ok(SplitCall { requests: start..batch.requests.len(), key_counts, join_rule })
        };
        if client.mode() != Mode::Atomic {
            ConnectionInfo::of(&object)?.split_calls.borrow_mut().push(client.with_collected(add)?);
            return Ok(call.this());
        }
        client.with_batch(|batch| {
            let split = add(batch)?;
            let response = client.execute(batch)?;
            let results = Results::new(client, batch, &response).of_exec(Mode::Pipeline)?;
            engine::catching_fatal(|| Ok(split.join(&items(&results))))
        })
    }
}

/// Cuts a list of keys, or a map of keys to values, into runs of consecutive entries that share a slot.
fn runs_by_slot<'v>(client: &Client, values: &[Value<'v>], is_map: bool) -> Vec<Value<'v>> {
    let entries = |value: &Value<'v>| match value {
        Value::Array(entries) => entries.clone(),
        key => vec![(Value::Int(0), key.clone())],
    };
    let entries: Vec<_> = values.iter().flat_map(entries).collect();
    let slot = |(key, item): &(Value<'_>, Value<'_>)| {
        client.shard_of(&if is_map { key } else { item }.binary().unwrap_or_default())
    };
    entries.chunk_by(|one, next| slot(one) == slot(next)).map(|run| Value::Array(run.to_vec())).collect()
}

fn multi(call: &Call<'_>) -> Result<Zval> {
    let mode = values_of(call)?[0].int().unwrap_or(Mode::Multi as i64);
    let client = &call.state::<ClientObject>()?.client;
    if mode != Mode::Multi as i64 && mode != Mode::Pipeline as i64 {
        engine::warning("Unknown mode sent to RedisCluster::multi, which is taken for MULTI")?;
    }
    match client.mode() {
        Mode::Multi => false_with_warning("RedisCluster is already in MULTI mode, ignoring"),
        // phpredis runs a transaction here. A pipeline would not heed the watch.
        _ if mode == Mode::Pipeline as i64 && client.watched().is_empty() => begin(call, Mode::Pipeline),
        Mode::Pipeline => pipeline::begin_transaction(call, client),
        Mode::Atomic => begin(call, Mode::Multi),
    }
}

fn exec(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let client = &object.client;
    if client.is_in_pipeline() {
        return pipeline::exec(call, &object);
    }
    let split_calls = ConnectionInfo::of(&object)?.split_calls.take();
    if client.mode() == Mode::Atomic {
        return false_with_warning("RedisCluster is not in MULTI mode");
    }
    let results = client.with_batch(|batch| {
        client.end(batch)?;
        run_by_slot(client, batch)
    });
    end_watches(client);
    join_split_calls(&results?, &split_calls)
}

/// Takes one result for each request, and returns a list with one result for each call.
pub fn join_split_calls(results: &[Zval], split_calls: &[SplitCall]) -> Result<Zval> {
    engine::catching_fatal(|| {
        let mut joined = Vec::new();
        let mut next = 0;
        for split in split_calls {
            joined.extend(results[next..split.requests.start].iter().map(Zval::shallow_clone));
            joined.push(split.join(&results[split.requests.clone()]));
            next = split.requests.end;
        }
        joined.extend(results[next..].iter().map(Zval::shallow_clone));
        Ok(engine::list_of(joined))
    })
}

/// Runs the batch as one transaction for each slot. Returns one result for each request, in the original order. A
/// request whose transaction did not run gets false.
fn run_by_slot(client: &Client, batch: &mut Batch) -> Result<Vec<Zval>> {
    let place_of = |request: &Request| {
        request.routing.chosen_place().or(batch.keys(request).next().map(|key| slot::of_key(key.full))).unwrap_or(0)
    };
    let places: Vec<Place> = batch.requests.iter().map(place_of).collect();
    // The index of each slot's first request. The indexes are reversed, since `collect` keeps the last of a slot.
    let first_use: HashMap<Place, usize> =
        places.iter().enumerate().rev().map(|(index, &place)| (place, index)).collect();
    if !places.is_empty() && client.watched().iter().any(|(place, _)| !first_use.contains_key(place)) {
        let problem = "a watched key shares its slot with no key of the transaction, and so cannot guard it";
        return Err(Error::refused(format!("{problem}; nothing was sent: give the keys a common {{tag}}")));
    }

    // Group the requests by slot. The sort is stable, so each slot's requests keep their order.
    let mut numbered: Vec<(usize, Request)> = batch.requests.drain(..).enumerate().collect();
    numbered.sort_by_key(|&(index, _)| first_use[&places[index]]);
    let (order, requests): (Vec<usize>, _) = numbered.into_iter().unzip();
    batch.requests = requests;
    batch.transactions.clear();
    for group in order.chunk_by(|&one, &next| places[one] == places[next]) {
        let start = batch.transactions.last().map_or(0, |before| before.end);
        batch.transactions.push(start..start + group.len());
    }

    let response = client.execute(batch)?;
    let by_slot = Results::new(client, batch, &response).of_exec(Mode::Pipeline)?;
    let mut results: Vec<Zval> = order.iter().map(|_| engine::boolean(false)).collect();
    for (transaction, own) in batch.transactions.iter().zip(items(&by_slot)) {
        for (&index, result) in order[transaction.clone()].iter().zip(items(&own)) {
            results[index] = result;
        }
    }
    Ok(results)
}

fn discard(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    ConnectionInfo::of(&object)?.split_calls.take();
    let mode = object.client.mode();
    if !object.client.discard() {
        return false_with_warning("Cluster is not in MULTI mode");
    }
    if mode == Mode::Multi {
        end_watches(&object.client);
    }
    Ok(engine::boolean(true))
}

/// Returns a client that is bound to `slot`. Each slot's watches belong to such a client, and pin a connection of their
/// own.
fn client_for_slot(client: &Client, slot: Place) -> Client {
    client.bound(NodeBinding { place: slot, origin: None })
}

fn watch(call: &Call<'_>) -> Result<Zval> {
    let keys = call
        .arguments()
        .iter()
        .flat_map(|given| if given.is_array() { items(given) } else { vec![given.shallow_clone()] });
    let keys = keys.map(|key| engine::cast_to_string(&key)).collect::<Result<Vec<_>>>()?;
    let client = &call.state::<ClientObject>()?.client;
    if client.mode() != Mode::Atomic {
        return false_with_warning("WATCH command not allowed in MULTI mode");
    }
    for key in keys {
        client_for_slot(client, client.shard_of(&key)).watch(&[key.into(), Value::list([])])?;
    }
    Ok(engine::boolean(true))
}

fn unwatch(call: &Call<'_>) -> Result<Zval> {
    let client = &call.state::<ClientObject>()?.client;
    if client.mode() != Mode::Multi {
        end_watches(client);
    }
    Ok(if client.mode() == Mode::Atomic { engine::boolean(true) } else { call.this() })
}

fn end_watches(client: &Client) {
    for (slot, _) in client.watched() {
        client_for_slot(client, slot).unwatch();
    }
}
