//! Builds PHP values straight from a reply's bytes, in phpredis's shapes.

use super::packing::Unpacker;
use crate::command::{Arguments, Shape, Words};
use crate::config::{Format, Packing, Serializer};
use crate::error::Result;
use crate::php::engine::{self, Map, Zval};
use crate::resp::{Item, Reader, Reply};

/// The names that TYPE replies with. The index of each name is its `REDIS_*` constant.
const TYPES: [&[u8]; 8] = [b"none", b"string", b"set", b"list", b"zset", b"hash", b"stream", b"vectorset"];

/// What a string in a reply stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leaf {
    Text,
    /// Like `Text`, and a nil is null.
    TextOrNull,
    /// A stored value, which may be serialized and compressed.
    Stored,
    Float,
}

/// Decodes the replies of one call. Its methods build PHP values, so they must run under `catching_fatal`.
pub struct Decoder {
    unpacker: Unpacker,
    /// Whether a serializer or a compression is set.
    unpacks: bool,
}

impl Decoder {
    #[inline]
    pub fn new(format: Format) -> Self {
        Self { unpacks: format.packing.changes_strings(), unpacker: Unpacker::new(format) }
    }

    /// Returns the PHP value of `reply`. `arguments` are the arguments of the request that `reply` answers.
    #[inline(always)]
    pub fn value(&self, shape: Shape, reply: Reply<'_>, arguments: Arguments<'_>) -> Result<Zval> {
        match (shape, reply.item()) {
            (Shape::Stored, Item::Bulk(bytes)) => self.leaf(Leaf::Stored, bytes),
            (_, item) => self.shaped(shape, item, reply, arguments),
        }
    }

    #[inline(always)]
    pub fn gives_strings_as_they_are(&self, shape: Shape) -> bool {
        shape == Shape::Stored && !self.unpacks
    }

    pub fn int(shape: Shape, number: i64) -> Zval {
        if shape == Shape::Bool { engine::boolean(number > 0) } else { engine::int(number) }
    }

    /// Returns a list whose elements came in several replies.
    pub fn elements<'r>(&self, shape: Shape, elements: impl ExactSizeIterator<Item = Reply<'r>>) -> Result<Zval> {
        let leaf = if shape == Shape::StoredList { Leaf::Stored } else { Leaf::Text };
        engine::list(elements, |element| self.tree(&mut element.reader(), leaf))
    }

    fn shaped(&self, shape: Shape, item: Item<'_>, reply: Reply<'_>, arguments: Arguments<'_>) -> Result<Zval> {
        Ok(match (shape, item) {
            (Shape::Bool, Item::Status(_)) => engine::boolean(true),
            (_, Item::Int(number)) => Self::int(shape, number),
            (Shape::Stored | Shape::Text | Shape::Bool | Shape::Int | Shape::Float | Shape::Record, Item::NilArray) => {
                engine::boolean(false)
            }
            (Shape::ListPop | Shape::ScorePop, Item::NilArray) if !self.unpacker.format.nil_array_as_null => {
                engine::boolean(false)
            }
            (Shape::Position, Item::Nil) if self.unpacker.format.nil_array_as_null => engine::null(),
            (Shape::StoredAndLength, _) => {
                let mut details = Map::with_capacity(1);
                details.insert(b"length", engine::int(reply.bytes().map_or(-1, |bytes| bytes.len() as i64)));
                engine::list_of([self.tree(&mut reply.reader(), Leaf::Stored)?, details.finish()])
            }
            (Shape::AnyNeverLiteral, _) => Self::new(Format { literal_status: false, ..self.unpacker.format.clone() })
                .shaped(Shape::Any, item, reply, arguments)?,
            (Shape::Any, _) if self.unpacker.format.nil_as_null => self.tree(&mut reply.reader(), Leaf::TextOrNull)?,
            (Shape::ServerName, _) => self.text_tree(reply.field("server"))?,
            (Shape::ServerVersion, _) => self.text_tree(reply.field("version"))?,
            (Shape::Text, Item::Status(bytes)) => engine::string(bytes),
            (Shape::Type, Item::Status(name)) => {
                engine::int(TYPES.iter().position(|known| *known == name).unwrap_or(0) as i64)
            }
            (Shape::Json, Item::Bulk(text)) => {
                let packing = Packing { serializer: Serializer::Json, ..Packing::default() };
                Unpacker::new(Format { packing, ..Format::default() }).unpack(text)?
            }
            (Shape::Info, Item::Bulk(text)) => info(text),
            (Shape::ClientInfo, Item::Bulk(line)) => client_info(line),
            (Shape::ClientList, Item::Bulk(text)) => {
                let mut clients = Map::with_capacity(0);
                for line in lines(text) {
                    clients.push(client_info(line));
                }
                clients.finish()
            }
            (Shape::Stored | Shape::StoredList, _) => self.tree(&mut reply.reader(), Leaf::Stored)?,
            (Shape::Float | Shape::Floats, _) => self.tree(&mut reply.reader(), Leaf::Float)?,
            (_, Item::Array(_)) => self.array(shape, reply, arguments)?,
            _ => self.text_tree(reply)?,
        })
    }

    fn array(&self, shape: Shape, reply: Reply<'_>, arguments: Arguments<'_>) -> Result<Zval> {
        let [first, second, third] = if matches!(shape, Shape::AutoClaim | Shape::ListPop | Shape::ScorePop) {
            reply.fields()
        } else {
            Default::default()
        };
        match shape {
            Shape::Pairs => self.pairs(reply, Leaf::Text, Leaf::Text),
            Shape::Hash => self.pairs(reply, Leaf::Text, Leaf::Stored),
            Shape::Scores => self.pairs(reply, Leaf::Stored, Leaf::Float),
            Shape::ScoresByLayer => {
                engine::list(reply.elements(), |layer| self.pairs(layer, Leaf::Stored, Leaf::Float))
            }
            Shape::Fields => {
                let fields = arguments.iter().skip(arguments.count().saturating_sub(reply.elements().len()));
                map(fields.zip(reply.elements()), |value| self.tree(&mut value.reader(), Leaf::Stored))
            }
            Shape::Embedding => self.embedding(reply),
            // Flags come as statuses.
            Shape::Record | Shape::Records => {
                Self::new(Format { literal_status: true, ..Format::default() }).records(reply)
            }
            Shape::StreamInfo => self.stream_info(reply),
            Shape::Entries => self.entries(reply),
            Shape::Streams => map(reply.elements().map(name_and_value), |entries| self.entries(entries)),
            Shape::AutoClaim => {
                let elements = [self.text_tree(first)?, self.entries(second)?, self.text_tree(third)?];
                Ok(engine::list_of(elements.into_iter().take(reply.elements().len())))
            }
            Shape::ListPop => {
                Ok(engine::list_of([self.text_tree(first)?, self.tree(&mut second.reader(), Leaf::Stored)?]))
            }
            Shape::ScorePop => {
                let mut scores = Map::with_capacity(second.elements().len());
                for (member, score) in second.elements().map(name_and_value) {
                    self.insert(&mut scores, Leaf::Stored, member, self.tree(&mut score.reader(), Leaf::Float)?)?;
                }
                Ok(engine::list_of([self.text_tree(first)?, scores.finish()]))
            }
            Shape::GeoResults => map(reply.elements().map(|found| (name_and_value(found).0, found)), |found| {
                engine::list(found.elements().skip(1), |detail| self.tree(&mut detail.reader(), Leaf::Float))
            }),
            _ => self.text_tree(reply),
        }
    }

    fn text_tree(&self, reply: Reply<'_>) -> Result<Zval> {
        self.tree(&mut reply.reader(), Leaf::Text)
    }

    #[inline(always)]
    fn leaf(&self, leaf: Leaf, bytes: &[u8]) -> Result<Zval> {
        match leaf {
            Leaf::Stored if self.unpacks => self.unpacker.unpack(bytes),
            Leaf::Float => Ok(number(bytes).map_or(engine::boolean(false), engine::float)),
            _ => Ok(engine::string(bytes)),
        }
    }

    /// Returns the reader's next item with everything nested in it. `leaf` says what its strings stand for.
    #[inline(always)]
    fn tree(&self, reader: &mut Reader<'_>, leaf: Leaf) -> Result<Zval> {
        match reader.item() {
            Item::Bulk(bytes) => self.leaf(leaf, bytes),
            other => self.branch(other, reader, leaf),
        }
    }

    /// Does the out-of-line half of `tree`: every item but a bulk string.
    fn branch(&self, item: Item<'_>, reader: &mut Reader<'_>, leaf: Leaf) -> Result<Zval> {
        Ok(match item {
            Item::Array(count) => engine::list(0..count, |_| self.tree(reader, leaf))?,
            Item::Int(number) => engine::int(number),
            Item::Status(bytes) if self.unpacker.format.literal_status => engine::string(bytes),
            Item::Status(_) => engine::boolean(true),
            Item::NilArray if self.unpacker.format.nil_array_as_null => engine::null(),
            Item::NilArray => engine::list_of([]),
            Item::Nil if leaf == Leaf::TextOrNull => engine::null(),
            Item::Bulk(_) | Item::Nil | Item::Error(_) => engine::boolean(false),
        })
    }

    /// Inserts `value` under `key`, which is unpacked first if `leaf` says that it is a stored value. A key that
    /// unpacks to a non-scalar cannot be a PHP array key, and keeps its stored form.
    #[inline(always)]
    fn insert(&self, map: &mut Map, leaf: Leaf, key: &[u8], value: Zval) -> Result<()> {
        if leaf != Leaf::Stored || !self.unpacks {
            map.insert(key, value);
            return Ok(());
        }
        let member = self.unpacker.unpack(key)?;
        let cast = if member.is_scalar() && !member.is_string() { engine::weak_string(&member, 0)? } else { None };
        map.insert(cast.as_deref().or(engine::bytes_of(&member)).unwrap_or(key), value);
        Ok(())
    }

    /// Returns a flat list of alternating keys and values as a map.
    fn pairs(&self, reply: Reply<'_>, keys: Leaf, values: Leaf) -> Result<Zval> {
        let mut reader = reply.reader();
        let Item::Array(count) = reader.item() else { return Ok(engine::null()) };
        let mut map = Map::with_capacity(count / 2);
        for _ in 0..count / 2 {
            let (Item::Bulk(key) | Item::Status(key)) = reader.item() else { return self.text_tree(reply) };
            self.insert(&mut map, keys, key, self.tree(&mut reader, values)?)?;
        }
        Ok(map.finish())
    }

    /// Returns a record, which is a flat list of names and values, as a map. A list of records becomes a list of maps.
    fn records(&self, reply: Reply<'_>) -> Result<Zval> {
        let holds_arrays = |reply: Reply<'_>| matches!(reply.fields::<1>()[0].item(), Item::Array(_));
        if holds_arrays(reply) {
            return engine::list(reply.elements(), |record| self.records(record));
        }
        // Only the statistics of FUNCTION have a record directly under a name.
        let is_nested = |name: &[u8]| matches!(name, b"running_script" | b"engines" | b"LUA");
        map(alternating(reply).map(|(name, value)| (name, (name, value))), |(name, value)| match name {
            b"age-seconds" => self.tree(&mut value.reader(), Leaf::Float),
            _ if (is_nested(name) && !value.is_nil()) || holds_arrays(value) => self.records(value),
            _ => self.text_tree(value),
        })
    }

    fn embedding(&self, reply: Reply<'_>) -> Result<Zval> {
        let is_raw = matches!(reply.fields::<1>()[0].item(), Item::Status(_));
        engine::list(reply.elements().enumerate(), |(position, element)| {
            let leaf = if is_raw && position < 2 { Leaf::Text } else { Leaf::Float };
            self.leaf(leaf, element.bytes().unwrap_or_default())
        })
    }

    /// Returns a stream's entries by id, or bare ids where JUSTID asked for them.
    fn entries(&self, reply: Reply<'_>) -> Result<Zval> {
        if reply.fields::<1>()[0].bytes().is_some() {
            return self.text_tree(reply);
        }
        map(reply.elements().filter(|entry| !entry.is_nil()).map(name_and_value), |fields| {
            self.pairs(fields, Leaf::Text, Leaf::Stored)
        })
    }

    /// Decodes a reply of XINFO. At every level a string is the key of the next element, and an element with no key is
    /// appended.
    fn stream_info(&self, reply: Reply<'_>) -> Result<Zval> {
        let mut map = Map::with_capacity(0);
        let mut name = None;
        for element in reply.elements() {
            let value = match element.item() {
                Item::Bulk(bytes) | Item::Status(bytes) if name.is_none() => {
                    name = Some(bytes);
                    continue;
                }
                Item::Array(_) => self.stream_info(element)?,
                Item::Nil | Item::NilArray => engine::null(),
                _ => self.text_tree(element)?,
            };
            match name.take() {
                Some(name) => map.insert(name, value),
                None => map.push(value),
            }
        }
        Ok(map.finish())
    }
}

fn name_and_value(pair: Reply<'_>) -> (&[u8], Reply<'_>) {
    let [name, value] = pair.fields();
    (name.bytes().unwrap_or_default(), value)
}

fn alternating(reply: Reply<'_>) -> impl Iterator<Item = (&[u8], Reply<'_>)> {
    reply.pairs().map(|(name, value)| (name.bytes().unwrap_or_default(), value))
}

fn map<'k, T>(entries: impl Iterator<Item = (&'k [u8], T)>, value: impl Fn(T) -> Result<Zval>) -> Result<Zval> {
    let mut map = Map::with_capacity(entries.size_hint().0);
    for (key, entry) in entries {
        map.insert(key, value(entry)?);
    }
    Ok(map.finish())
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Returns the lines of a text such as INFO's, without empty lines and `#` headings.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty() && line[0] != b'#')
}

fn info(text: &[u8]) -> Zval {
    fields_to_map(lines(text), b':')
}

/// Returns one line of CLIENT INFO or CLIENT LIST as a map.
fn client_info(line: &[u8]) -> Zval {
    fields_to_map(line.trim_ascii_end().split(|&byte| byte == b' '), b'=')
}

/// Fields of the form `name<separator>value` as a map. Numeric values become integers or floats.
fn fields_to_map<'a>(fields: impl Iterator<Item = &'a [u8]>, separator: u8) -> Zval {
    let mut map = Map::with_capacity(0);
    for field in fields {
        let Some(at) = memchr::memchr(separator, field) else { continue };
        let name = &field[..at];
        let text = &field[at + 1..];
        let value = if let Some(int) = number(text) {
            engine::int(int)
        } else if let Some(float) = number::<f64>(text)
            && float.is_finite()
            && text.contains(&b'.')
        {
            engine::float(float)
        } else {
            engine::string(text)
        };
        map.insert(name, value);
    }
    map.finish()
}
