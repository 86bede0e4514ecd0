//! PHP arguments to `Value`s and back. Any userland code that an argument triggers, such as `__toString`, runs here.

use std::cell::{Cell, RefCell};

use smallvec::SmallVec;

use super::packing;
use crate::command::Param;
use crate::command::param::{ParamKind, Types};
use crate::config::{Packing, Serializer};
use crate::error::{Error, ErrorKind, Result};
use crate::php::engine::{self, Call, Map, Zval};
use crate::system::next_id;
use crate::value::Value;

/// Deep enough for a login in a sentinel's address in the `previous` option. It also stops recursive arrays.
const MAX_DEPTH: usize = 7;
/// An array can hold one array or one string many times at no cost to PHP, and converting makes a copy of each. So a
/// call's arrays within arrays may have only this many entries together.
const MAX_NESTED_ENTRIES: usize = 250_000;
/// For the same reason, a call's lists may hold only this many bytes together, unless PHP really uses about as many.
const MAX_LISTED_BYTES: usize = 1 << 30;

pub type Values<'a> = SmallVec<[Value<'a>; 4]>;
pub type Closures = Vec<(u64, Zval)>;

/// Returns whether the call has all required arguments, no surplus argument and no unknown named argument.
#[inline]
pub fn is_count_right(call: &Call<'_>) -> bool {
    let params = call.method.params;
    let count = call.arguments().len();
    !call.has_unknown_named_arguments()
        && match params.get(count) {
            Some(first_missing) => !first_missing.is_required(),
            None => count == params.len() || params.last().is_some_and(|last| last.is_variadic),
        }
}

/// Calls `convert` with no serializer and no compression, for methods that store no value.
pub fn values_of<'a>(call: &'a Call<'_>) -> Result<Values<'a>> {
    convert(call, Packing::default())
}

/// Like `values_of`, and accepts closures inside arrays. Also returns the closures, each with the id in its `Value`.
pub fn values_and_closures_of<'a>(call: &'a Call<'_>) -> Result<(Values<'a>, Closures)> {
    let conversion = Conversion { closures: Some(RefCell::default()), ..Conversion::default() };
    let values = convert_with(call, Packing::default(), &conversion)?;
    Ok((values, conversion.closures.unwrap_or_default().into_inner()))
}

/// Returns one value for each parameter: null for a parameter that was left out, and a list for a variadic parameter.
#[inline]
pub fn convert<'a>(call: &'a Call<'_>, packing: Packing) -> Result<Values<'a>> {
    convert_with(call, packing, &Conversion::default())
}

#[inline]
fn convert_with<'a>(call: &'a Call<'_>, packing: Packing, conversion: &Conversion) -> Result<Values<'a>> {
    let arguments = call.arguments();
    let mut values = Values::new();
    for (position, param) in call.method.params.iter().enumerate() {
        let argument =
            |position: usize| ArgumentConverter { call, param, number: position as u32 + 1, packing, conversion };
        values.push(match arguments.get(position) {
            _ if param.is_variadic => {
                let rest = arguments.get(position..).unwrap_or_default();
                let items = rest.iter().enumerate().map(|(index, item)| {
                    let argument = argument(position + index);
                    let value = argument.variadic(item, index, rest.len())?;
                    argument.count_bytes(value.bytes().len())?;
                    Ok((Value::from(index), value))
                });
                Value::Array(items.collect::<Result<_>>()?)
            }
            Some(given) => match (param.kind, engine::bytes_of(given)) {
                (ParamKind::Key | ParamKind::Text, Some(bytes)) => bytes.into(),
                _ if given.is_null() && (param.default.is_some() || param.php_type == "string|null") => Value::Null,
                _ => argument(position).value(given)?,
            },
            None => Value::Null,
        });
    }
    Ok(values)
}

/// Returns the arguments of `__call`, as a list of texts.
pub fn forwarded<'a>(call: &'a Call<'_>) -> Result<Value<'a>> {
    let argument = ArgumentConverter {
        call,
        param: &call.method.params[1],
        number: 2,
        packing: Packing::default(),
        conversion: &Conversion::default(),
    };
    argument.each(&call.arguments()[1], |argument, item| argument.command_word(item))
}

/// Returns all arguments as a list of texts, whatever the method's parameters are.
pub fn command_words<'a>(call: &'a Call<'_>) -> Result<Value<'a>> {
    let conversion = &Conversion::default();
    let word = |(number, given)| {
        let param = &call.method.params[0];
        ArgumentConverter { call, param, number, packing: Packing::default(), conversion }.command_word(given)
    };
    (1..).zip(call.arguments()).map(word).collect::<Result<Vec<_>>>().map(Value::list)
}

/// Serializes and compresses `given`. An error names the call's first argument, which is or contains `given`.
pub fn packed<'a>(call: &Call<'_>, packing: Packing, given: &'a Zval) -> Result<Value<'a>> {
    ArgumentConverter { call, param: &call.method.params[0], number: 1, packing, conversion: &Conversion::default() }
        .stored(given)
}

/// Converts a scalar or an array, and keeps its types. An error names the call's first argument.
pub fn loose<'a>(call: &Call<'_>, given: &'a Zval) -> Result<Value<'a>> {
    ArgumentConverter {
        call,
        param: &call.method.params[0],
        number: 1,
        packing: Packing::default(),
        conversion: &Conversion::default(),
    }
    .loose(given, 0)
}

/// Converts a result of `engine::parse_query`, or a value of php.ini. Those have only strings and arrays, and
/// `max_input_nesting_level` bounds the recursion.
pub fn of_query(given: &Zval) -> Value<'static> {
    match (given.array(), given.long()) {
        (Some(table), _) => {
            Value::Array(engine::entries(table).map(|(key, item)| (of_query(&key), of_query(item))).collect())
        }
        (_, Some(position)) => Value::Int(position),
        _ => engine::bytes_of(given).unwrap_or_default().to_vec().into(),
    }
}

/// Converts the options array at `position`, except for its entry `name`. Returns the other options, and that entry's
/// PHP value or null.
pub fn options_without<'a>(call: &'a Call<'_>, position: usize, name: &str) -> Result<(Value<'a>, Zval)> {
    let Some(given) = call.arguments().get(position).filter(|given| !given.is_null()) else {
        return Ok(Default::default());
    };
    let argument = ArgumentConverter {
        call,
        param: &call.method.params[position],
        number: position as u32 + 1,
        packing: Packing::default(),
        conversion: &Conversion::default(),
    };
    let mut others = Vec::new();
    let mut found = engine::null();
    for (key, item) in engine::entries(given.array().ok_or_else(|| argument.wrong_type(given))?) {
        let item = item.dereference().shallow_clone();
        if engine::bytes_of(&key) == Some(name.as_bytes()) {
            found = item;
        } else {
            others.push((argument.loose(&key, 0)?.into_owned(), argument.loose(&item, 1)?.into_owned()));
        }
    }
    Ok((Value::Array(others), found))
}

/// What has been converted of one call so far.
#[derive(Default)]
struct Conversion {
    /// Checked against `MAX_NESTED_ENTRIES`.
    nested_entries: Cell<usize>,
    /// Checked against `MAX_LISTED_BYTES`.
    listed_bytes: Cell<usize>,
    /// `None` if the method takes no closure inside an array.
    closures: Option<RefCell<Closures>>,
}

/// Converts one argument, and names it in errors.
struct ArgumentConverter<'c> {
    call: &'c Call<'c>,
    param: &'c Param,
    /// The argument's position, counted from 1 as in PHP's messages.
    number: u32,
    packing: Packing,
    conversion: &'c Conversion,
}

impl ArgumentConverter<'_> {
    /// Returns whether this is a method of phpredis, whose classes cast the types that our classes reject.
    fn is_lenient(&self) -> bool {
        self.call.method.as_phpredis.is_some()
    }

    /// Converts `given` as the parameter's kind asks.
    fn value<'a>(&self, given: &'a Zval) -> Result<Value<'a>> {
        let wrong = || self.wrong_type(given);
        match self.param.kind {
            ParamKind::KeyOrKeys if given.is_array() => self.elements(given),
            ParamKind::KeyOrKeys if self.is_lenient() => self.element(given),
            ParamKind::Key | ParamKind::Text if self.is_lenient() && self.param.is_variadic => self.element(given),
            ParamKind::Text if self.param.types == Types::MIXED => self.command_word(given),
            ParamKind::Key | ParamKind::Text | ParamKind::KeyOrKeys => self.text(given)?.ok_or_else(wrong),
            ParamKind::Keys | ParamKind::Texts => self.elements(given),
            ParamKind::StoredList | ParamKind::KeyMap | ParamKind::FieldMap => self.each(given, Self::stored),
            ParamKind::Stored | ParamKind::Members | ParamKind::FieldValues => self.stored(given),
            ParamKind::VectorOrStored => self.vector_or_stored(given),
            ParamKind::Json if !given.is_array() => self.text(given)?.ok_or_else(wrong),
            ParamKind::Json => self.json_if_array(given),
            ParamKind::JsonItems => self.each(given, Self::json_if_array),
            ParamKind::Int if given.is_array() && self.param.types.overlap(Types::ARRAY) => self.loose(given, 0),
            ParamKind::Int => {
                given.long().map_or_else(|| engine::weak_int(given, self.number)?.ok_or_else(wrong), Ok).map(Value::Int)
            }
            ParamKind::Float if given.is_double() => self.loose(given, 0),
            ParamKind::Float => engine::weak_float(given, self.number)?.map(Value::Float).ok_or_else(wrong),
            ParamKind::Bool | ParamKind::Flag(_) if given.is_bool() => self.loose(given, 0),
            ParamKind::Bool | ParamKind::Flag(_) => {
                engine::weak_bool(given, self.number)?.map(Value::Bool).ok_or_else(wrong)
            }
            ParamKind::Options(_) | ParamKind::Loose => {
                let needed = match self.param.kind {
                    _ if given.is_array() => Types::ARRAY,
                    ParamKind::Loose => Types::STRING_OR_NUMBER,
                    _ => Types::BOOL,
                };
                if self.param.types.overlap(needed) { self.loose(given, 0) } else { Err(wrong()) }
            }
            ParamKind::Cursor => match given.dereference() {
                cursor if cursor.is_null() || cursor.is_scalar() => self.loose(cursor, 0).map(Value::into_owned),
                cursor => Err(self.wrong_type(cursor)),
            },
            ParamKind::Opaque if given.is_null() && self.param.types.overlap(Types::NULL) => Ok(Value::Null),
            ParamKind::Opaque if self.param.types.overlap(Types::CALLABLE) && !engine::is_callable(given)? => {
                Err(wrong())
            }
            ParamKind::Opaque => Ok(Value::Null),
        }
    }

    /// Converts the item at `index` of the `count` items of a variadic parameter.
    fn variadic<'a>(&self, item: &'a Zval, index: usize, count: usize) -> Result<Value<'a>> {
        match self.param.kind {
            ParamKind::Members if (count - index).is_multiple_of(2) => self.loose(item, 0),
            ParamKind::FieldValues if count == 1 && item.is_array() => self.each(item, Self::stored),
            ParamKind::FieldValues if index.is_multiple_of(2) => self.element(item),
            _ => self.value(item),
        }
    }

    /// Returns `given` as a string by PHP's weak typing, or `None` if PHP rejects its type.
    fn text<'a>(&self, given: &'a Zval) -> Result<Option<Value<'a>>> {
        Ok(match (engine::bytes_of(given), given.long()) {
            (Some(bytes), _) => Some(bytes.into()),
            (_, Some(number)) => Some(itoa::Buffer::new().format(number).as_bytes().to_vec().into()),
            _ => engine::weak_string(given, self.number)?.map(Value::from),
        })
    }

    /// Returns an element of a list as a string. Null becomes the empty string, as in PHP's cast.
    fn element<'a>(&self, given: &'a Zval) -> Result<Value<'a>> {
        if given.is_null() {
            return Ok("".into());
        }
        if !given.is_scalar() && self.is_lenient() {
            return engine::cast_to_string(given).map(Value::from);
        }
        self.text(given)?.ok_or_else(|| {
            use ParamKind::*;
            let is_stored = matches!(self.param.kind, Stored | StoredList | KeyMap | FieldMap | Members | FieldValues);
            let hint = if is_stored { "; a serializer could store it" } else { "" };
            self.error(
                ErrorKind::Type,
                &format!("holds {}, which cannot be sent as a string{hint}", engine::type_name(given)),
            )
        })
    }

    /// Converts each item of the array `given` with `element`. A list of strings, as for `mget()`, takes a fast path.
    fn elements<'a>(&self, given: &'a Zval) -> Result<Value<'a>> {
        let Some(items) = given.array().and_then(engine::packed_items) else { return self.each(given, Self::element) };
        if !items.iter().all(|item| engine::bytes_of(item).is_some()) {
            return self.each(given, Self::element);
        }
        let strings = items.iter().map(|item| engine::bytes_of(item).unwrap_or_default());
        self.count_bytes(strings.clone().map(<[u8]>::len).sum())?;
        Ok(Value::Array(strings.enumerate().map(|(index, bytes)| (Value::from(index), Value::from(bytes))).collect()))
    }

    /// Like `element`, but a float keeps all its digits. PHP's cast would cut it to 14.
    fn command_word<'a>(&self, given: &'a Zval) -> Result<Value<'a>> {
        match given.double().filter(|_| given.is_double()) {
            Some(number) => Ok(number.to_string().into_bytes().into()),
            None => self.element(given),
        }
    }

    /// Returns the bytes that Redis stores for `given`: serialized, then compressed.
    fn stored<'a>(&self, given: &'a Zval) -> Result<Value<'a>> {
        let Packing { serializer, compression, compression_level, ignores_numbers } = self.packing;
        let serialized = match serializer {
            _ if ignores_numbers && (given.is_long() || given.is_double()) => return self.element(given),
            Serializer::None if self.is_lenient() && given.is_array() => "Array".into(),
            Serializer::None if self.is_lenient() && given.is_object() => "Object".into(),
            Serializer::None => self.element(given)?,
            _ => packing::serialize(serializer, given)?.into(),
        };
        Ok(compression.compress(serialized.bytes(), compression_level).map_or(serialized, Value::from))
    }

    fn vector_or_stored<'a>(&self, given: &'a Zval) -> Result<Value<'a>> {
        let is_flat = |table| engine::entries(table).all(|(_, item)| item.dereference().is_scalar());
        let mut readings = Vec::new();
        if given.array().is_some_and(is_flat) {
            readings.push(("vector", self.loose(given, 0)?));
        }
        if !given.is_array() || self.packing.serializer != Serializer::None {
            readings.push(("element", self.stored(given)?));
        }
        Ok(Value::map(readings))
    }

    fn json_if_array<'a>(&self, given: &'a Zval) -> Result<Value<'a>> {
        if given.is_array() {
            packing::serialize(Serializer::Json, given).map(Value::from)
        } else {
            self.loose(given, 0)
        }
    }

    /// Converts `given` and keeps its type. `depth` is the number of arrays around it.
    fn loose<'a>(&self, given: &'a Zval, depth: usize) -> Result<Value<'a>> {
        match (given.bool(), given.long(), given.double()) {
            (Some(flag), ..) => Ok(Value::Bool(flag)),
            (_, Some(number), _) => Ok(Value::Int(number)),
            (.., Some(number)) => Ok(Value::Float(number)),
            _ if given.is_null() => Ok(Value::Null),
            _ if given.is_array() && depth == MAX_DEPTH => Err(self.error(ErrorKind::Value, "is nested too deep")),
            _ if given.is_array() => {
                if depth > 0 {
                    self.count_nested_entries(given.array().map_or(0, |table| table.len()))?;
                }
                self.each(given, |argument, item| argument.loose(item, depth + 1))
            }
            _ if given.is_object() && self.is_lenient() => Ok(self.text(given)?.unwrap_or("Object".into())),
            _ if engine::is_closure(given) => self.closure(given),
            _ => self.element(given),
        }
    }

    fn closure<'a>(&self, given: &'a Zval) -> Result<Value<'a>> {
        let Some(closures) = &self.conversion.closures else { return self.element(given) };
        let id = next_id();
        closures.borrow_mut().push((id, given.shallow_clone()));
        Ok(Value::Closure(id))
    }

    /// Converts each item of the array `given` with `convert`, and keeps the keys.
    fn each<'a>(
        &self,
        given: &'a Zval,
        convert: impl for<'v> Fn(&Self, &'v Zval) -> Result<Value<'v>>,
    ) -> Result<Value<'a>> {
        let table = given.array().ok_or_else(|| self.wrong_type(given))?;
        let mut entries = Vec::with_capacity(table.len());
        for (key, item) in engine::entries(table) {
            let key: Value<'_> =
                key.long().map_or_else(|| engine::bytes_of(&key).unwrap_or_default().to_vec().into(), Value::Int);
            // What a reference points at can be freed by a later `__toString`, so it is not borrowed.
            let item = if item.is_reference() {
                convert(self, &item.dereference().shallow_clone())?.into_owned()
            } else {
                convert(self, item)?
            };
            self.count_bytes(key.bytes().len() + item.bytes().len())?;
            entries.push((key, item));
        }
        Ok(Value::Array(entries))
    }

    fn count_nested_entries(&self, count: usize) -> Result<()> {
        let total = self.conversion.nested_entries.get() + count;
        self.conversion.nested_entries.set(total);
        if total > MAX_NESTED_ENTRIES {
            return Err(
                self.error(ErrorKind::Value, &format!("has more than {MAX_NESTED_ENTRIES} entries in nested arrays"))
            );
        }
        Ok(())
    }

    #[inline]
    fn count_bytes(&self, count: usize) -> Result<()> {
        let total = self.conversion.listed_bytes.get() + count;
        self.conversion.listed_bytes.set(total);
        if total > MAX_LISTED_BYTES && total / 4 > engine::memory::used() {
            return Err(self.error(ErrorKind::Value, "repeats its strings to more than 1 GiB"));
        }
        Ok(())
    }

    fn declared(&self) -> &Param {
        self.call.method.declared_params().get(self.number as usize - 1).unwrap_or(self.param)
    }

    fn wrong_type(&self, given: &Zval) -> Error {
        self.error(
            ErrorKind::Type,
            &format!("must be of type {}, {} given", self.declared().php_type, engine::type_name(given)),
        )
    }

    #[cold]
    fn error(&self, kind: ErrorKind, what: &str) -> Error {
        let class = self.call.class_name();
        let method = self.call.method.name;
        Error::new(kind, format!("{class}::{method}(): Argument #{} (${}) {what}", self.number, self.declared().name))
    }
}

/// Builds the PHP value for `value`. An array whose keys are all integers becomes a list.
pub fn to_zval(value: &Value<'_>) -> Result<Zval> {
    engine::catching_fatal(|| Ok(build(value)))
}

fn build(value: &Value<'_>) -> Zval {
    match value {
        Value::Null | Value::Closure(_) => engine::null(),
        Value::Bool(flag) => engine::boolean(*flag),
        Value::Int(number) => engine::int(*number),
        Value::Float(number) => engine::float(*number),
        Value::Text(bytes) => engine::string(bytes),
        Value::Array(entries) if entries.iter().all(|(key, _)| matches!(key, Value::Int(_))) => {
            engine::list_of(value.items().map(build))
        }
        Value::Array(entries) => {
            let mut map = Map::with_capacity(entries.len());
            for (key, item) in entries {
                map.insert(key.bytes(), build(item));
            }
            map.finish()
        }
    }
}
