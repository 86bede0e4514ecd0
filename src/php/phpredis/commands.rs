//! Runs a row of the command table as phpredis would. A call with rejected arguments returns false, and is not queued.

use super::quirks::{self, CallArguments, Quirk, Reshape, Substitute};
use super::signatures::Signature;
use super::versions::five;
use crate::alias::keyless;
use crate::client::{Client, Mode};
use crate::command::{self, Batch, Command, Routing, Shape};
use crate::php::classes::commands::{GeneralPath, command_of, result_of_batch, scan_on, with_plain_path};
use crate::php::classes::prelude::*;
use crate::php::classes::results::false_for;
use crate::php::convert::arguments::Values;
use crate::php::exceptions;

/// Why a call is not sent.
pub enum Refusal {
    /// The call returns false.
    Silent,
    /// The call returns false, with a warning.
    Warning(String),
    /// The call fails as if the error had come from the server.
    Failure(Error),
}

/// The general path of the class `Redis`.
struct RedisGeneralPath;

impl GeneralPath for RedisGeneralPath {
    fn run(call: &Call<'_>) -> Result<Zval> {
        let object = call.state::<ClientObject>()?;
        let Some(values) = checked_values(call, &object.client, 0)? else { return Ok(engine::boolean(false)) };
        submit_row(call, &object.client, &values, |batch| route_as_one_server(&object.client, batch))
    }
}

/// Routes the batch's last request so that its result is that of one server.
pub fn route_as_one_server(client: &Client, batch: &mut Batch) -> std::result::Result<(), Refusal> {
    if !client.executor.topology.has_one_database() {
        return keyless::route_last_request(&client.executor, batch).map_err(Refusal::Failure);
    }
    if let Some(request) = batch.requests.last_mut()
        && matches!(request.routing, Routing::EveryShard(_))
    {
        request.routing = Routing::At(0);
    }
    Ok(())
}

/// Runs the row of a method of `Redis`.
pub fn run_row(call: &Call<'_>) -> Result<Zval> {
    RedisGeneralPath::run(call)
}

/// Builds the method of `Redis` that runs the row of the same name. Returns `None` if there is no such row.
pub fn method(signature: Signature) -> Option<Method> {
    if let Some(method) = scan_method(&signature) {
        return Some(method);
    }
    let command = command::find(signature.name.as_bytes())?;
    row_method::<RedisGeneralPath>(&signature, command, &[])
}

/// Builds the method for `scan()`, `hScan()`, `sScan()` or `zScan()`. Returns `None` for any other signature.
pub fn scan_method(signature: &Signature) -> Option<Method> {
    let command = command::SCANS.iter().find(|command| command.name.eq_ignore_ascii_case(signature.name))?;
    Some(Method { command: Some(command), ..signature.method(command.params.to_vec(), scan, None) })
}

fn scan(call: &Call<'_>) -> Result<Zval> {
    let command = command_of(call);
    let mut values = values_of(call)?;
    five::start_scan_at_string_zero(command, &mut values);
    scan_on(call, &call.state::<ClientObject>()?.client, command, values)
}

/// Builds a method that runs the row `command` with its quirk. `leading` are the parameters that the method takes
/// before the row's parameters.
pub fn row_method<G: GeneralPath>(
    signature: &Signature,
    command: &'static Command,
    leading: &[Param],
) -> Option<Method> {
    let quirk = quirks::of(command);
    let mut params = [leading, command.params].concat();
    if let Some(position) = quirk.packed_list {
        params.get_mut(position)?.kind = ParamKind::StoredList;
    }
    let method = Method { command: Some(command), ..signature.method(params, G::run, Some(quirk)) };
    Some(if quirk.allows_plain_path && leading.is_empty() { with_plain_path::<G>(method) } else { method })
}

fn quirk_of(call: &Call<'_>) -> &'static Quirk {
    let details = call.method.as_phpredis.and_then(|declaration| declaration.details);
    details.and_then(|details| details.downcast_ref()).unwrap_or(&quirks::NONE)
}

/// Converts the call's arguments, lets the method's quirk check and adjust them, and raises the quirk's warnings.
/// Returns `None` if the quirk rejects the call. The row's own arguments start at the position `first`.
pub fn checked_values<'a>(call: &'a Call<'_>, client: &Client, first: usize) -> Result<Option<Values<'a>>> {
    let quirk = quirk_of(call);
    let packing = client.executor.options().format.packing;
    if call.method.checks_own_count {
        if five::has_empty_list(call) {
            return Ok(None);
        }
        exceptions::check_count(call)?;
    }
    if call.arguments().len() < first + quirk.least_arguments {
        return Err(engine::throw_wrong_count(first + quirk.least_arguments, None));
    }
    let mut values = arguments::convert(call, packing)?;
    let mut given =
        CallArguments { values: &mut values[first..], raw: &call.arguments()[first..], warnings: Vec::new() };
    let is_accepted = (quirk.check)(&mut given).is_some();
    for warning in &given.warnings {
        engine::warning(warning)?;
    }
    Ok(is_accepted.then_some(values))
}

/// Sends or queues the running method's row, with the substitute row and the reply shape that its quirk asks for.
/// `finish` is as for `submit`.
pub fn submit_row(
    call: &Call<'_>,
    client: &Client,
    values: &[Value<'_>],
    finish: impl FnOnce(&mut Batch) -> std::result::Result<(), Refusal>,
) -> Result<Zval> {
    let quirk = quirk_of(call);
    let command = command_of(call);
    let command = match quirk.substitute {
        Some(Substitute { row, applies }) if applies(values) => command::find(row.as_bytes()).unwrap_or(command),
        _ => command,
    };
    submit(call, client, command, values, |batch| {
        if let Some(request) = batch.requests.last_mut() {
            request.shape = match (request.shape, quirk.reshape) {
                (shape, Some(Reshape { ours, theirs })) if shape == ours => theirs,
                (Shape::Any, _) => Shape::AnyNeverLiteral,
                (shape, _) => shape,
            };
        }
        finish(batch)
    })
}

/// Sends or queues `command`. `finish` runs after the command is encoded, and may change or refuse the batch's last
/// request. An invalid argument is a warning and false here, not an exception.
pub fn submit(
    call: &Call<'_>,
    client: &Client,
    command: &'static Command,
    values: &[Value<'_>],
    finish: impl FnOnce(&mut Batch) -> std::result::Result<(), Refusal>,
) -> Result<Zval> {
    // The outer error is thrown, and the inner error makes the call return false.
    let add = |batch: &mut Batch| {
        match client.encode(batch, command, values) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Value => return Ok(Err(Refusal::Warning(error.to_string()))),
            Err(error) => return Err(error),
        }
        let has_work = batch.requests.last().is_some_and(|request| request.routing != Routing::Nowhere);
        let finished = if has_work { finish(batch) } else { Err(Refusal::Silent) };
        if finished.is_err() {
            batch.requests.pop();
        }
        Ok(finished)
    };
    if client.mode() != Mode::Atomic {
        return match client.with_collected(add)? {
            Ok(()) => Ok(call.this()),
            Err(refusal) => refuse(client, refusal),
        };
    }
    client.with_batch(|batch| match add(batch)? {
        Ok(()) => result_of_batch(client, batch),
        Err(refusal) => refuse(client, refusal),
    })
}

/// Sends or queues a command that has no row, to the object's one server.
pub fn submit_words(call: &Call<'_>, client: &Client, words: &[&[u8]], shape: Shape) -> Result<Zval> {
    let add = |batch: &mut Batch| {
        batch.add(0, words);
        if let Some(request) = batch.requests.last_mut() {
            request.shape = shape;
        }
    };
    if client.mode() != Mode::Atomic {
        client.with_collected(add);
        return Ok(call.this());
    }
    client.with_batch(|batch| {
        add(batch);
        result_of_batch(client, batch)
    })
}

/// Returns the arguments of `rawCommand()` from the position `first` on, as `RAW_COMMAND` takes them: the command's
/// name, and a list of its arguments. Warns and returns `None` if an argument has the wrong type.
pub fn raw_values(call: &Call<'_>, first: usize) -> Result<Option<[Value<'static>; 2]>> {
    let word = |given: &Zval| match (engine::bytes_of(given), given.long()) {
        (Some(bytes), _) => Some(Value::from(bytes.to_vec())),
        (_, Some(number)) => Some(number.to_string().into_bytes().into()),
        _ => given.double().filter(|_| given.is_double()).map(|number| number.to_string().into_bytes().into()),
    };
    let given = &call.arguments()[first..];
    let complaint = match given.iter().map(word).collect::<Option<Vec<_>>>() {
        _ if !given[0].is_string() => "When sending a 'raw' command, the first argument must be a string!",
        Some(mut words) => return Ok(Some([words.remove(0), Value::list(words)])),
        None => "Raw command arguments must be scalar values!",
    };
    engine::warning(complaint)?;
    Ok(None)
}

fn refuse(client: &Client, refusal: Refusal) -> Result<Zval> {
    match refusal {
        Refusal::Silent => Ok(engine::boolean(false)),
        Refusal::Warning(warning) => false_with_warning(&warning),
        Refusal::Failure(error) if client.mode() == Mode::Atomic => false_for(client, &error, None, None),
        Refusal::Failure(error) => Err(error),
    }
}

pub fn false_with_warning(warning: &str) -> Result<Zval> {
    engine::warning(warning)?;
    Ok(engine::boolean(false))
}
