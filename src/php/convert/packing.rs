//! Stores values byte for byte as phpredis does, through PHP's own functions.

use crate::config::{Format, Serializer};
use crate::error::{Error, Result};
use crate::php::engine::{self, Map, Zval};

/// phpredis encodes with this flag set.
const JSON_HEX_TAG: i64 = 1;
const JSON_DEPTH: i64 = 512;
/// With it, `json_last_error()` is left as the program had it.
const JSON_THROW_ON_ERROR: i64 = 1 << 22;

pub fn check_available(serializer: Serializer) -> Result<()> {
    if serializer == Serializer::Igbinary && !engine::has_function("igbinary_serialize") {
        return Err(Error::value("option serializer: the igbinary extension is not loaded"));
    }
    Ok(())
}

pub fn serialize(serializer: Serializer, value: &Zval) -> Result<Vec<u8>> {
    let value = value.shallow_clone();
    let text = match serializer {
        Serializer::None => value,
        Serializer::Php => engine::call_function("serialize", &mut [value])?,
        Serializer::Igbinary => engine::call_function("igbinary_serialize", &mut [value])?,
        Serializer::Json => {
            engine::call_function("json_encode", &mut [value, engine::int(JSON_HEX_TAG | JSON_THROW_ON_ERROR)])?
        }
    };
    engine::bytes_of(&text).map(<[u8]>::to_vec).ok_or_else(|| Error::value("the value cannot be serialized"))
}

/// What the serializer did not write, such as a counter, comes back as the string that it is.
pub fn unserialize(format: &Format, bytes: &[u8]) -> Result<Zval> {
    let text = engine::string(bytes);
    let value = match (format.serializer, bytes) {
        (Serializer::Php, [_, b':' | b';', ..]) => {
            let allowed = format.allowed_classes.as_ref().map(|classes| {
                let mut set = Map::with_capacity(classes.len());
                classes.iter().for_each(|class| set.insert(class, engine::null()));
                set.finish()
            });
            engine::unserialize(&text, &allowed.unwrap_or_default())?
        }
        (Serializer::Igbinary, [0, 0, 0, 1..=4, body @ ..]) => {
            Some(engine::call_function("igbinary_unserialize", &mut [text.shallow_clone()])?)
                .filter(|value| !value.is_null() || body == [0])
        }
        (Serializer::Json, _) => {
            let flags = engine::int(JSON_THROW_ON_ERROR);
            match engine::call_function(
                "json_decode",
                &mut [text.shallow_clone(), engine::boolean(true), engine::int(JSON_DEPTH), flags],
            ) {
                Ok(value) => Some(value),
                Err(error) => engine::catch().map(|_| None).ok_or(error)?,
            }
        }
        _ => None,
    };
    Ok(value.unwrap_or(text))
}
