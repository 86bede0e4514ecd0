//! The Redis commands of `RedisShard` and `Node`, direct or in a pipeline or transaction.

use super::prelude::*;
use super::raw_form;
use super::results::Results;
use crate::buffer::Buffer;
use crate::cache;
use crate::client::{Client, Cursor, Message, Mode, NameKind, Subscriber};
use crate::command::param::{keys, texts};
use crate::command::raw::FORWARDED;
use crate::command::{self, Batch, Command, MAX_PLAIN, PlainCall};
use crate::error::quoted;
use crate::php::convert::arguments::Values;
use crate::php::convert::reply::Decoder;
use crate::php::engine::Map;

const CALL: &[Param] =
    &[text("name"), param("arguments", ParamKind::Opaque, "array").documented("list<scalar>").secret()];
const MULTI: &[Param] = &[int("value").or("1")];
const SUBSCRIBE: &[Param] = &[keys("channels"), callable("cb").documented("callable(static, string, string): mixed")];
const PSUBSCRIBE: &[Param] =
    &[keys("patterns"), callable("cb").documented("callable(static, string, string, string): mixed")];
const CHANNELS: &[Param] = &[texts("channels").or("[]")];
const PATTERNS: &[Param] = &[texts("patterns").or("[]")];
const ID: &[Param] = &[text("name"), int("max")];

#[rustfmt::skip]
const METHODS: &[Method] = &[
    Method::new("__call", CALL, "mixed", "Sends any other name as that Redis command, placed by its keys.", forward),
    Method::new("pipeline", &[], "static", "Collects commands for any shards until exec().", |call| begin(call, Mode::Pipeline)),
    Method::new("multi", MULTI, "static", "Collects a transaction for one shard until exec(); with PIPELINE, a pipeline.", multi),
    Method::new("exec", &[], "list<mixed>|static|false", "Sends what was collected; false if a watched key has changed.", exec),
    Method::new("discard", &[], "bool", "Drops what was collected.", |call| Ok(engine::boolean(call.state::<ClientObject>()?.client.discard()))),
    Method::new("unwatch", &[], "bool", "Forgets the watched keys.", unwatch),
    Method::new("getMode", &[], "int", "Gives ATOMIC, MULTI or PIPELINE.", |call| Ok(engine::int(call.state::<ClientObject>()?.client.mode() as i64))),
    Method::new("subscribe", SUBSCRIBE, "bool", "Calls back for each message, until all is unsubscribed.", |call| subscribe(call, NameKind::Channel)),
    Method::new("psubscribe", PSUBSCRIBE, "bool", "Like subscribe(), for patterns, on every shard.", |call| subscribe(call, NameKind::Pattern)),
    Method::new("ssubscribe", SUBSCRIBE, "bool", "Like subscribe(), for the channels of sPublish().", |call| subscribe(call, NameKind::ShardChannel)),
    Method::new("sunsubscribe", CHANNELS, "array<array-key, bool>", "Leaves some channels of ssubscribe(), or all.", |call| unsubscribe(call, NameKind::ShardChannel)),
    Method::new("unsubscribe", CHANNELS, "array<array-key, bool>", "Leaves some channels, or all.", |call| unsubscribe(call, NameKind::Channel)),
    Method::new("punsubscribe", PATTERNS, "array<array-key, bool>", "Leaves some patterns, or all.", |call| unsubscribe(call, NameKind::Pattern)),
    Method::new("id", ID, "int|false", "Gives a cyclic id from 1 to `$max`, counted on the current shard.", id),
];

pub type MethodFn = fn(&Call<'_>) -> Result<Zval>;

pub fn methods() -> Vec<Method> {
    let method = |command: &'static Command, run: MethodFn| Method {
        command: Some(command),
        ..Method::new(command.name, command.params, command.doc_type(), command.doc, run)
    };
    let collectable = |command: &'static Command| {
        if command.has_raw_form {
            return Method { checks_own_count: true, ..method(command, raw_form::run) };
        }
        with_plain_path::<OwnGeneralPath>(method(command, convert_and_submit))
    };
    let unqueued = command::SCANS.iter().map(|command| method(command, scan)).chain([method(&command::WATCH, watch)]);
    METHODS.iter().copied().chain(command::all().map(collectable)).chain(unqueued).collect()
}

/// How a class runs the calls that are not plain. A plain call has only its required arguments, all strings that are
/// sent as they are.
pub trait GeneralPath {
    fn run(call: &Call<'_>) -> Result<Zval>;
}

/// The general path of `RedisShard` and `Node`.
struct OwnGeneralPath;

impl GeneralPath for OwnGeneralPath {
    fn run(call: &Call<'_>) -> Result<Zval> {
        convert_and_submit(call)
    }
}

/// Adds the fast path for plain calls to a command's method, if the command can have plain calls.
pub fn with_plain_path<G: GeneralPath>(method: Method) -> Method {
    let collectors: [fn(&Call<'_>) -> bool; MAX_PLAIN] = [collect_plain::<0>, collect_plain::<1>, collect_plain::<2>];
    let runners: [MethodFn; MAX_PLAIN] =
        [encode_plain_call::<0, G>, encode_plain_call::<1, G>, encode_plain_call::<2, G>];
    match method.command.and_then(Command::plain_arity) {
        Some(arity) => Method { shortcut: Some(collectors[arity - 1]), run: runners[arity - 1], ..method },
        None => method,
    }
}

/// Returns the running method's row in the command table. `__call` has no row of its own, and gets `FORWARDED`.
pub fn command_of(call: &Call<'_>) -> &'static Command {
    call.method.command.unwrap_or(&FORWARDED)
}

/// Returns the key and `N` more strings, if they are all the arguments and are sent as they are.
#[inline(always)]
fn plain_strings<'a, const N: usize>(call: &'a Call<'_>, client: &Client) -> Option<(&'a [u8], [&'a [u8]; N])> {
    let (key, rest) = call.arguments().split_first()?;
    let is_stored_as_given = N == 0 || !client.executor.options().format.packing.changes_strings();
    if rest.len() != N || !is_stored_as_given || call.has_unknown_named_arguments() {
        return None;
    }
    let mut others: [&[u8]; N] = [&[]; N];
    for (word, given) in others.iter_mut().zip(rest) {
        *word = engine::bytes_of(given)?;
    }
    Some((engine::bytes_of(key)?, others))
}

/// Adds a plain call to the open pipeline or transaction, and returns true if it did. This is the method's `shortcut`,
/// because most of a pipeline's time goes into collecting its calls.
fn collect_plain<const N: usize>(call: &Call<'_>) -> bool {
    let Some(object) = call.peek_state::<ClientObject>() else { return false };
    let client = &object.client;
    if client.mode() == Mode::Atomic {
        return false;
    }
    let Some((key, others)) = plain_strings::<N>(call, client) else { return false };
    let Some(plain) = PlainCall::new(key, &others) else { return false };
    client.collect_plain(command_of(call), plain);
    true
}

/// Encodes a plain call straight from PHP's strings and runs it. Any other call takes the general path `G`. In a
/// pipeline or a transaction no plain call gets here, since `collect_plain` has taken it.
fn encode_plain_call<const N: usize, G: GeneralPath>(call: &Call<'_>) -> Result<Zval> {
    let client = &call.state::<ClientObject>()?.client;
    let strings = plain_strings::<N>(call, client);
    let Some(plain) = strings.as_ref().and_then(|(key, others)| PlainCall::new(key, others)) else {
        return G::run(call);
    };
    client.with_batch(|batch| {
        plain.write(batch, command_of(call), &client.executor.options().prefix);
        result_of_batch(client, batch)
    })
}

pub(super) fn convert_and_submit(call: &Call<'_>) -> Result<Zval> {
    let client = &call.state::<ClientObject>()?.client;
    let packing = client.executor.options().format.packing;
    submit(call, client, command_of(call), &arguments::convert(call, packing)?)
}

fn forward(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let name = values_of(call)?.swap_remove(0);
    submit(call, &object.client, &FORWARDED, &[name, arguments::forwarded(call)?])
}

/// Runs the call at once, or adds it to the open pipeline or transaction and returns `$this`.
pub(super) fn submit(
    call: &Call<'_>,
    client: &Client,
    command: &'static Command,
    values: &[Value<'_>],
) -> Result<Zval> {
    if client.mode() != Mode::Atomic {
        client.collect(command, values)?;
        return Ok(call.this());
    }
    client.with_batch(|batch| {
        client.encode(batch, command, values)?;
        result_of_batch(client, batch)
    })
}

/// Runs the batch of a single call, and returns the call's result.
pub fn result_of_batch(client: &Client, batch: &mut Batch) -> Result<Zval> {
    if cache::is_on()
        && let Some(result) = from_cache(client, batch)
    {
        return result;
    }
    let response = client.execute(batch)?;
    Results::new(client, batch, &response).of_call()
}

/// Returns the result of a call whose reply is in the cache. `Client::execute` would give the same, several times
/// slower.
#[inline(never)]
fn from_cache(client: &Client, batch: &Batch) -> Option<Result<Zval>> {
    let mut entry = Buffer::default();
    let request = batch.requests.first()?;
    let reply = client.cached_reply(batch, entry.for_writing())?;
    let decoder = Decoder::new(client.executor.options().format.clone());
    Some(engine::catching_fatal(|| decoder.value(request.shape, reply, batch.arguments(request))))
}

pub fn begin(call: &Call<'_>, mode: Mode) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    object.client.begin(mode)?;
    Ok(call.this())
}

fn multi(call: &Call<'_>) -> Result<Zval> {
    match values_of(call)?[0].int() {
        None | Some(1) => begin(call, Mode::Multi),
        Some(2) => begin(call, Mode::Pipeline),
        Some(_) => Err(Error::value("multi(): the mode must be MULTI or PIPELINE")),
    }
}

fn exec(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let client = &object.client;
    let mode = client.mode();
    if mode == Mode::Atomic {
        return Ok(engine::boolean(false));
    }
    client.with_batch(|batch| {
        if !client.end(batch)? {
            // A transaction inside a pipeline has ended, and the pipeline goes on.
            return Ok(call.this());
        }
        let response = client.execute(batch)?;
        Results::new(client, batch, &response).of_exec(mode)
    })
}

fn watch(call: &Call<'_>) -> Result<Zval> {
    let values = values_of(call)?;
    let client = &call.state::<ClientObject>()?.client;
    client.require_atomic("watch")?;
    client.watch(&values)?;
    Ok(engine::boolean(true))
}

fn unwatch(call: &Call<'_>) -> Result<Zval> {
    let client = &call.state::<ClientObject>()?.client;
    client.require_atomic("unwatch")?;
    client.unwatch();
    Ok(engine::boolean(true))
}

pub fn scan(call: &Call<'_>) -> Result<Zval> {
    scan_on(call, &call.state::<ClientObject>()?.client, command_of(call), values_of(call)?)
}

/// Reads one page of a scan, and writes the next cursor to the by-reference argument. `values` has one value for each
/// parameter of `command`, and the cursor must have the same position there as among the call's arguments.
pub fn scan_on(call: &Call<'_>, client: &Client, command: &'static Command, mut values: Values<'_>) -> Result<Zval> {
    let at = command.params.iter().position(|param| matches!(param.kind, ParamKind::Cursor)).unwrap_or(0);
    let cursor = match &values[at] {
        Value::Null | Value::Bool(false) => 0,
        given => match given.binary().ok().and_then(|text| String::from_utf8(text).ok()?.parse::<Cursor>().ok()) {
            Some(0) => return Ok(engine::boolean(false)),
            cursor => {
                cursor.ok_or_else(|| Error::value("$iterator must be null at first, and then what the scan made it"))?
            }
        },
    };
    let mut batch = Batch::default();
    let (next, page) = client.scan(&mut batch, command, &mut values, at, cursor)?;
    let next = i64::try_from(next).map_or_else(|_| next.to_string().into_bytes().into(), Value::Int);
    engine::assign(&call.arguments()[at], to_zval(&next)?)?;
    Results::new(client, &batch, &page).of_scan()
}

fn id(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let values = values_of(call)?;
    let client = &object.client;
    let name = values[0].bytes();
    let subject = || Some(format!("INCR {}", quoted(&client.id_counter(name))));
    match client.id(name, values[1].int().unwrap_or(0)) {
        Ok(id) => Ok(engine::int(id)),
        Err(error) => super::results::false_for(client, &error, None, subject()),
    }
}

/// Passes each message to the callback of the running `subscribe()`.
struct MessageCallback<'a>(&'a Call<'a>);

impl Subscriber for MessageCallback<'_> {
    fn receive(&self, message: &Message<'_>) -> Result<()> {
        let mut arguments = Vec::with_capacity(4);
        arguments.push(self.0.this());
        for text in message.pattern.into_iter().chain([message.channel, message.payload]) {
            arguments.push(to_zval(&text.into())?);
        }
        engine::call_for_effect(&self.0.arguments()[1], &mut arguments)
    }

    fn run_signal_handlers(&self) -> Result<()> {
        engine::run_signal_handlers()
    }
}

/// Returns the channels or patterns in the call's first argument.
fn names(call: &Call<'_>) -> Result<Vec<Vec<u8>>> {
    Ok(values_of(call)?[0].items().map(|name| name.bytes().to_vec()).collect())
}

fn subscribe(call: &Call<'_>, kind: NameKind) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    object.client.subscribe(&names(call)?, kind, &MessageCallback(call))?;
    Ok(engine::boolean(true))
}

fn unsubscribe(call: &Call<'_>, kind: NameKind) -> Result<Zval> {
    unsubscribe_names(&call.state::<ClientObject>()?.client, &names(call)?, kind)
}

pub fn unsubscribe_names(client: &Client, names: &[Vec<u8>], kind: NameKind) -> Result<Zval> {
    let left = client.unsubscribe(names, kind);
    engine::catching_fatal(|| {
        let mut map = Map::with_capacity(left.len());
        for (name, was_subscribed) in &left {
            map.insert(name, engine::boolean(*was_subscribed));
        }
        Ok(map.finish())
    })
}
