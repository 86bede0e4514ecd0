//! Turns a row and its arguments into the bytes of a command, noting where its keys are.

use std::ops::Range;

use super::param::{Param, ParamKind};
use super::{Command, Routing, Shape};
use crate::error::{Error, ErrorKind, Result};
use crate::resp::{Reply, encode};
use crate::routing::placement::Key;
use crate::value::Value;

/// Redis's own limit on one argument.
const LONGEST_ARGUMENT: usize = 512 << 20;
const USUAL_SIZE: usize = 192;
const SHORT_HEADER: &[u8] = b"*0\r\n";

/// How a row's commands start, worked out when compiling: `SHORT_HEADER` and the name in upper case.
#[derive(Clone, Copy)]
pub(super) struct Head {
    bytes: [u8; 32],
    length: usize,
}

impl Head {
    pub(super) const fn of(name: &[u8]) -> Self {
        let (tens, ones) = (b'0' + (name.len() / 10) as u8, b'0' + (name.len() % 10) as u8);
        let size: &[u8] = if name.len() < 10 { &[b'$', ones] } else { &[b'$', tens, ones] };
        let (parts, mut part) = ([SHORT_HEADER, size, b"\r\n", name, b"\r\n"], 0);
        let mut head = Self { bytes: [0; 32], length: 0 };
        while part < parts.len() {
            head.bytes.split_at_mut(head.length).1.split_at_mut(parts[part].len()).0.copy_from_slice(parts[part]);
            (head.length, part) = (head.length + parts[part].len(), part + 1);
        }
        head.bytes.make_ascii_uppercase();
        head
    }
}

/// Which argument says how long the server may wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Seconds(u32),
    Millis(u32),
    /// Milliseconds to wait for the counts that the arguments before it ask for, as in WAIT.
    Acks(u32),
}

pub const MOST_PLAIN: usize = 3;

#[derive(Clone, Copy)]
pub enum Arguments<'a> {
    /// One for each parameter.
    Values(&'a [Value<'a>]),
    /// As many as `Command::plain_arity` says. The commonest calls need no conversion.
    Plain(&'a [&'a [u8]]),
}

pub struct Request {
    pub command: &'static Command,
    pub wire: Range<usize>,
    keys: Range<u32>,
    pub shape: Shape,
    pub routing: Routing,
    pub is_read: bool,
    pub wait: Option<Wait>,
    /// It changes a setting of its connection, which no other object may then have.
    pub personalizes: bool,
}

impl Request {
    /// It has one key, and needs nothing but to be sent to that key's shard.
    #[inline(always)]
    pub fn is_simple(&self) -> bool {
        matches!(self.routing, Routing::Keys) && self.keys.len() == 1 && self.wait.is_none() && !self.personalizes
    }

    /// False where the "keys" are channels, which are placed and prefixed like keys.
    pub fn names_keys(&self) -> bool {
        !matches!(self.command.name, "publish" | "pubsub")
    }
}

struct KeySpan {
    end: usize,
    length: u32,
    prefix_len: u32,
}

/// The bytes and keys of any number of requests.
#[derive(Default)]
pub struct Encoded {
    pub bytes: Vec<u8>,
    keys: Vec<KeySpan>,
}

impl Encoded {
    #[inline(always)]
    pub fn add(&mut self, command: &'static Command, arguments: Arguments<'_>, prefix: &[u8]) -> Result<Request> {
        let (start, first_key) = (self.bytes.len(), self.keys.len() as u32);
        let request = Request {
            command,
            wire: start..start,
            keys: first_key..first_key,
            shape: command.shape,
            routing: command.routing,
            is_read: command.is_read,
            wait: None,
            personalizes: false,
        };
        self.bytes.reserve(USUAL_SIZE);
        // A copy of fixed size needs no call.
        self.bytes.extend_from_slice(&command.head.bytes);
        self.bytes.truncate(start + command.head.length);
        let mut encoder = Encoder { out: self, prefix, count: 1, request };
        let written = match (arguments, command.builder) {
            (Arguments::Plain(words), _) => {
                encoder.key(words[0]);
                words[1..].iter().try_for_each(|word| encoder.checked_bytes(word).map(drop))
            }
            (Arguments::Values(values), Some(builder)) => builder(&mut encoder, values),
            (Arguments::Values(values), None) => encoder.params(.., values).map(drop),
        };
        // What a failed request wrote is never referred to.
        written.map(|()| encoder.finish())
    }

    #[inline(always)]
    pub fn keys(&self, request: &Request) -> impl ExactSizeIterator<Item = Key<'_>> + Clone {
        self.keys[request.keys.start as usize..request.keys.end as usize].iter().map(|span| Key {
            full: &self.bytes[span.end - span.length as usize..span.end],
            prefix_len: span.prefix_len as usize,
        })
    }

    /// The command's name, then its arguments.
    pub fn words(&self, request: &Request) -> impl ExactSizeIterator<Item = &[u8]> {
        Reply(&self.bytes[request.wire.clone()]).strings()
    }
}

pub struct Encoder<'a> {
    out: &'a mut Encoded,
    pub(super) prefix: &'a [u8],
    count: u32,
    pub(super) request: Request,
}

impl Encoder<'_> {
    /// Starts over with another Redis command.
    pub(super) fn restart(&mut self, verb: &[u8]) -> &mut Self {
        let bytes = &mut self.out.bytes;
        bytes.truncate(self.request.wire.start);
        bytes.extend_from_slice(SHORT_HEADER);
        encode::bulk(bytes, verb);
        bytes[self.request.wire.start..].make_ascii_uppercase();
        self.count = 1;
        self
    }

    #[inline(always)]
    fn finish(mut self) -> Request {
        let start = self.request.wire.start;
        if self.count < 10 {
            self.out.bytes[start + 1] += self.count as u8;
        } else {
            let mut header = Vec::new();
            encode::array(&mut header, self.count as usize);
            let growth = header.len() - SHORT_HEADER.len();
            self.out.bytes.splice(start..start + SHORT_HEADER.len(), header);
            self.out.keys[self.request.keys.start as usize..].iter_mut().for_each(|key| key.end += growth);
        }
        self.request.wire.end = self.out.bytes.len();
        self.request.keys.end = self.out.keys.len() as u32;
        self.request
    }

    #[inline(always)]
    pub(super) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        encode::bulk(&mut self.out.bytes, bytes);
        self.count += 1;
        self
    }

    #[inline(always)]
    fn checked_bytes(&mut self, bytes: &[u8]) -> Result<&mut Self> {
        if bytes.len() > LONGEST_ARGUMENT {
            Err(Error::value("a value may have at most 512 MiB"))
        } else {
            Ok(self.bytes(bytes))
        }
    }

    pub(super) fn word(&mut self, word: &str) -> &mut Self {
        self.bytes(word.as_bytes())
    }

    pub(super) fn word_if(&mut self, wanted: bool, word: &str) -> &mut Self {
        if wanted { self.word(word) } else { self }
    }

    pub(super) fn int(&mut self, number: i64) -> &mut Self {
        self.word(itoa::Buffer::new().format(number))
    }

    #[inline]
    pub(super) fn text(&mut self, value: &Value<'_>) -> Result<&mut Self> {
        Ok(match value {
            Value::Text(bytes) => self.checked_bytes(bytes)?,
            Value::Int(number) => self.int(*number),
            // The shortest text that reads back as the same number.
            Value::Float(number) if number.abs() < 1e21 => self.word(&number.to_string()),
            Value::Float(number) => self.word(&format!("{number:e}")),
            Value::Bool(flag) => self.int(i64::from(*flag)),
            Value::Null => self.word(""),
            Value::Array(_) => {
                return Err(Error::new(ErrorKind::Type, "expected a string or a number, got an array"));
            }
        })
    }

    pub(super) fn texts(&mut self, list: &Value<'_>) -> Result<&mut Self> {
        list.items().try_fold(self, |encoder, item| encoder.text(item))
    }

    #[inline(always)]
    pub(super) fn key(&mut self, name: &[u8]) -> &mut Self {
        encode::prefixed_bulk(&mut self.out.bytes, self.prefix, name);
        self.count += 1;
        self.note_key(self.prefix.len(), name.len())
    }

    pub(super) fn unprefixed_key(&mut self, name: &[u8]) -> &mut Self {
        self.bytes(name).note_key(0, name.len())
    }

    #[inline(always)]
    fn note_key(&mut self, prefix_len: usize, name_len: usize) -> &mut Self {
        let (end, length) = (self.out.bytes.len() - 2, (prefix_len + name_len) as u32);
        self.out.keys.push(KeySpan { end, length, prefix_len: prefix_len as u32 });
        self
    }

    /// One key, or each of a list.
    pub(super) fn keys(&mut self, keys: &Value<'_>) -> Result<&mut Self> {
        match keys {
            Value::Text(name) => Ok(self.key(name)),
            Value::Array(_) => keys.items().try_fold(self, |encoder, key| encoder.keys(key)),
            _ => Ok(self.key(&keys.binary().map_err(|error| error.about("a key"))?)),
        }
    }

    pub(super) fn first_key(&self) -> &[u8] {
        let span = self.out.keys.get(self.request.keys.start as usize);
        span.map_or(&[], |span| &self.out.bytes[span.end - span.length as usize..span.end])
    }

    /// The next argument is the time that the server may wait.
    pub(super) fn wait(&mut self, unit: fn(u32) -> Wait, time: &Value<'_>) -> Result<&mut Self> {
        self.request.wait = Some(unit(self.count));
        self.text(time)
    }

    pub(super) fn shape(&mut self, shape: Shape) -> &mut Self {
        self.request.shape = shape;
        self
    }

    /// Writes some of the row's parameters in the usual way.
    pub(super) fn params(
        &mut self,
        range: impl std::ops::RangeBounds<usize>,
        arguments: &[Value<'_>],
    ) -> Result<&mut Self> {
        let pairs = self.request.command.params.iter().zip(arguments).enumerate();
        for (_, (param, value)) in pairs.filter(|(index, _)| range.contains(index)) {
            match (param.kind, value) {
                (ParamKind::Key, Value::Text(name)) if param.keyword.is_none() => drop(self.key(name)),
                _ => self.param(param, value)?,
            }
        }
        Ok(self)
    }

    fn param(&mut self, param: &Param, value: &Value<'_>) -> Result<()> {
        let is_left_out = match (value, param.default) {
            (Value::Array(entries), _) => entries.is_empty(),
            (Value::Null, Some(_)) => true,
            (Value::Int(number), Some(default)) => default.parse() == Ok(*number),
            _ => false,
        };
        if is_left_out {
            if param.is_required() && !matches!(param.kind, ParamKind::Options(_)) {
                self.request.routing = Routing::Nowhere;
            }
            return Ok(());
        }
        if let Some(keyword) = param.keyword {
            self.word(keyword);
        }
        if param.is_counted {
            self.int(value.entries().len() as i64);
        }
        self.request.shape = param.shape.unwrap_or(self.request.shape);
        match (param.kind, value) {
            (ParamKind::Key | ParamKind::Keys | ParamKind::KeyOrKeys, _) => self.keys(value)?,
            (ParamKind::KeyMap, Value::Array(entries)) => {
                entries.iter().try_fold(self, |encoder, (key, value)| encoder.keys(key)?.text(value))?
            }
            (ParamKind::FieldMap, _) => self.field_map(value)?,
            (ParamKind::Flag(word), _) => self.word_if(value.truthy(), word),
            // `zRange($key, 0, -1, true)`
            (ParamKind::Options(_), Value::Bool(true)) => self.word("WITHSCORES").shape(Shape::Scores),
            (ParamKind::Options(grammar), Value::Array(_)) => return self.options(grammar, value),
            (ParamKind::Options(_), _) => self,
            (_, Value::Array(_)) => self.texts(value)?,
            _ => self.text(value)?,
        };
        Ok(())
    }

    pub(super) fn field_map(&mut self, map: &Value<'_>) -> Result<&mut Self> {
        map.entries().iter().try_fold(self, |encoder, (field, value)| encoder.text(field)?.text(value))
    }
}
