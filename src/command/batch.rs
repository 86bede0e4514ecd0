//! Encoded commands that are sent together. A batch records where each argument is, so no command is parsed again.

use std::borrow::Cow;
use std::ops::Range;

use super::positions::Words;
use super::{Access, Encoder, Key, Keys, Place, Routing, Script, Shape, Spec};
use crate::buffer::Buffer;
use crate::resp::{Reply, encode};

/// One command of a batch.
#[derive(Clone)]
pub struct Request {
    pub spec: &'static Spec,
    /// The range of the encoded command in `Batch::bytes`.
    pub wire: Range<usize>,
    /// The range of the command's arguments in `Batch::spans`.
    pub(super) arguments: Range<u32>,
    /// `routing` and `access` start as the spec's values. A call may override them.
    pub routing: Routing,
    pub access: Access,
    pub shape: Shape,
    /// Whether the command changes a setting of its connection. No other object may use that connection afterwards.
    pub changes_connection_state: bool,
    /// Whether the command may write keys that it does not name: a user's script, or an unknown command.
    pub may_write_any_key: bool,
    /// Whether an error reply raises a PHP notice, if the error policy asks for notices.
    pub raises_notice: bool,
}

impl Request {
    /// Whether the command is FLUSHDB, FLUSHALL, SWAPDB or another write that names no key.
    pub fn is_keyless_write(&self) -> bool {
        self.access == Access::Write && self.spec.keys == Keys::None
    }

    #[inline(always)]
    pub(super) fn new(spec: &'static Spec) -> Self {
        Self {
            spec,
            wire: 0..0,
            arguments: 0..0,
            routing: spec.routing,
            access: spec.access,
            shape: Shape::Any,
            changes_connection_state: false,
            may_write_any_key: spec.is_script,
            raises_notice: false,
        }
    }
}

/// The position of one argument in `Batch::bytes`.
#[derive(Clone, Copy)]
pub(super) struct ArgumentSpan {
    pub end: usize,
    pub length: u32,
    /// How many of the `length` bytes are the client's key prefix.
    pub prefix_len: u32,
}

impl ArgumentSpan {
    #[inline(always)]
    fn key(self, bytes: &[u8]) -> Key<'_> {
        Key { full: &bytes[self.end - self.length as usize..self.end], prefix_len: self.prefix_len as usize }
    }
}

/// The commands of one call: a single command, a pipeline or a transaction.
#[derive(Default)]
pub struct Batch {
    /// The commands in RESP, one after another.
    pub bytes: Buffer,
    pub(super) spans: Vec<ArgumentSpan>,
    pub requests: Vec<Request>,
    /// For each transaction, its range in `requests`.
    pub transactions: Vec<Range<usize>>,
    /// Whether any request is a blocking command.
    pub blocks: bool,
    /// The index and the script of each request that calls one of the extension's scripts by its hash. Sorted by index.
    scripts: Vec<(usize, &'static Script)>,
}

impl Batch {
    /// Returns a batch with one of the extension's own commands.
    pub fn of(place: Place, words: &[&[u8]]) -> Self {
        let mut batch = Self::default();
        batch.add(place, words);
        batch
    }

    /// Returns a batch with one call of `script`.
    pub fn of_script(place: Place, script: &'static Script, keys: &[&[u8]], arguments: &[&[u8]]) -> Self {
        let mut batch = Self::default();
        batch.add_script(place, script, keys, arguments);
        batch
    }

    /// Adds one of the extension's own commands, whose name is the first of `words`.
    pub fn add(&mut self, place: Place, words: &[&[u8]]) {
        Encoder::write_words(self, place, words);
    }

    /// Adds an EVALSHA of `script`.
    pub fn add_script(&mut self, place: Place, script: &'static Script, keys: &[&[u8]], arguments: &[&[u8]]) {
        self.scripts.push((self.requests.len(), script));
        let key_count = keys.len().to_string();
        self.add(place, &[&[b"EVALSHA", script.hash(), key_count.as_bytes()], keys, arguments].concat());
    }

    /// Adds a copy of `request`, which belongs to `other`, with `arguments` in place of its own.
    pub fn add_from<'a>(&mut self, other: &Self, request: &Request, arguments: impl ExactSizeIterator<Item = Key<'a>>) {
        let start = self.bytes.len();
        let first_span = self.spans.len() as u32;
        encode::array(self.bytes.for_writing(), 1 + arguments.len());
        encode::bulk(&mut self.bytes, other.name(request));
        for argument in arguments {
            self.push_argument(&argument.full[..argument.prefix_len], argument.bare());
        }
        let wire = start..self.bytes.len();
        let arguments = first_span..self.spans.len() as u32;
        self.requests.push(Request { wire, arguments, ..request.clone() });
    }

    /// Adds an exact copy of the request at `index` in `other`.
    pub fn add_copy(&mut self, other: &Self, index: usize) {
        let request = &other.requests[index];
        if let Some(script) = other.script(index) {
            self.scripts.push((self.requests.len(), script));
        }
        self.add_from(other, request, other.arguments(request).with_prefixes());
    }

    /// Returns the bytes of the request at `index`. An EVALSHA of one of the extension's scripts becomes an EVAL with
    /// the script's source.
    pub fn in_full(&self, index: usize) -> Cow<'_, [u8]> {
        let request = &self.requests[index];
        let Some(script) = self.script(index) else { return self.bytes[request.wire.clone()].into() };
        let words = [b"EVAL", script.source()].into_iter().chain(self.arguments(request).iter().skip(1));
        encode::packed(&words.collect::<Vec<_>>()).into()
    }

    #[inline(always)]
    pub(super) fn push_argument(&mut self, prefix: &[u8], bytes: &[u8]) {
        encode::prefixed_bulk(&mut self.bytes, prefix, bytes);
        let end = self.bytes.len() - "\r\n".len();
        let length = (prefix.len() + bytes.len()) as u32;
        self.spans.push(ArgumentSpan { end, length, prefix_len: prefix.len() as u32 });
    }

    /// Empties the batch for reuse. It keeps its memory, unless that has grown large.
    #[inline]
    pub fn clear(&mut self) {
        const MAX_KEPT: usize = 1024;
        if self.spans.capacity().max(self.requests.capacity()).max(self.transactions.capacity()) > MAX_KEPT {
            *self = Self::default();
        }
        self.spans.clear();
        self.requests.clear();
        self.bytes.reset();
        self.transactions.clear();
        self.scripts.clear();
        self.blocks = false;
    }

    /// Returns the script that the request at `index` calls, if it is one of the extension's.
    pub fn script(&self, index: usize) -> Option<&'static Script> {
        let found = self.scripts.binary_search_by_key(&index, |&(caller, _)| caller).ok()?;
        Some(self.scripts[found].1)
    }

    #[inline]
    pub fn arguments(&self, request: &Request) -> Arguments<'_> {
        let Range { start, end } = request.arguments;
        Arguments { bytes: &self.bytes, spans: &self.spans[start as usize..end as usize] }
    }

    pub fn keys(&self, request: &Request) -> impl Iterator<Item = Key<'_>> + Clone + use<'_> {
        let arguments = self.arguments(request);
        request.spec.keys.positions(arguments).map(move |position| arguments.key(position))
    }

    /// Returns the key of a request that has exactly one key, as its first argument, and is simply routed by that key.
    #[inline(always)]
    pub fn sole_key(&self, request: &Request) -> Option<Key<'_>> {
        let is_simple = matches!((request.routing, request.spec.keys), (Routing::Keys, Keys::First));
        if !is_simple || request.arguments.is_empty() {
            return None;
        }
        let first = self.spans.get(request.arguments.start as usize)?;
        Some(first.key(&self.bytes))
    }

    pub fn name(&self, request: &Request) -> &[u8] {
        name_of(&self.bytes[request.wire.clone()])
    }

    /// Returns whether the request is FLUSHDB or FLUSHALL.
    pub fn is_flush(&self, request: &Request) -> bool {
        self.name(request).starts_with(b"FLUSH")
    }

    /// Returns the position of the timeout among the arguments, or `None` if the request does not block.
    #[inline]
    pub fn timeout_position(&self, request: &Request) -> Option<usize> {
        request.spec.timeout?.position(self.arguments(request))
    }

    /// Returns the command's name, escaped and shortened for use in a message.
    pub fn printable_name(&self, request: &Request) -> String {
        printable(self.name(request))
    }
}

/// Returns the name of the first command in encoded bytes.
pub fn name_of(wire: &[u8]) -> &[u8] {
    Reply(wire).strings().next().unwrap_or_default()
}

/// Escapes and shortens a command's name for use in a message.
pub fn printable(name: &[u8]) -> String {
    name[..name.len().min(64)].escape_ascii().to_string()
}

/// The arguments of one request, without the command's name.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    bytes: &'a [u8],
    spans: &'a [ArgumentSpan],
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    pub fn key(self, position: usize) -> Key<'a> {
        self.spans[position].key(self.bytes)
    }

    /// Returns the arguments at `positions` as they are encoded in the batch. Returns no bytes for a range that is
    /// empty or out of bounds.
    #[inline(always)]
    pub fn encoded(self, positions: Range<usize>) -> &'a [u8] {
        let spans = self.spans.get(positions).unwrap_or_default();
        let (Some(first), Some(last)) = (spans.first(), spans.last()) else { return &[] };
        let start = first.end - first.length as usize - encode::header_length(first.length);
        &self.bytes[start..last.end + "\r\n".len()]
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.with_prefixes().map(|argument| argument.full)
    }

    /// Like `iter`, but each argument comes with the length of its prefix.
    pub fn with_prefixes(self) -> impl ExactSizeIterator<Item = Key<'a>> {
        self.spans.iter().map(move |span| span.key(self.bytes))
    }
}

impl<'a> Words<'a> for Arguments<'a> {
    fn count(self) -> usize {
        self.spans.len()
    }

    fn at(self, position: usize) -> &'a [u8] {
        if position < self.count() { self.key(position).full } else { &[] }
    }
}
