//! Encoded commands that are sent together. Each keeps the spans of its arguments, so nothing parses it again.

use std::ops::Range;

use smallvec::SmallVec;

use super::positions::Words;
use super::{Access, Encoder, Keys, Routing, Script, Shape, Spec};
use crate::buffer::Buffer;
use crate::resp::Reply;
use crate::routing::Place;
use crate::routing::placement::Key;

/// One command of a batch.
pub struct Request {
    pub spec: &'static Spec,
    /// Its bytes in the batch.
    pub wire: Range<usize>,
    pub(super) arguments: Range<u32>,
    /// The spec's, unless the call says otherwise.
    pub routing: Routing,
    pub access: Access,
    pub shape: Shape,
    /// It changes a setting of its connection, which no other object may then have.
    pub personalizes: bool,
    /// An error reply to it raises a notice.
    pub raises_notice: bool,
}

#[derive(Clone, Copy)]
pub(super) struct ArgumentSpan {
    pub end: usize,
    pub length: u32,
    pub prefix_len: u32,
}

#[derive(Default)]
pub struct Batch {
    pub bytes: Buffer,
    pub(super) spans: SmallVec<[ArgumentSpan; 4]>,
    pub requests: SmallVec<[Request; 1]>,
    /// The requests of each transaction.
    pub transactions: Vec<Range<usize>>,
    /// The requests that call one of the extension's scripts by its hash.
    scripts: Vec<(usize, &'static Script)>,
}

impl Batch {
    /// A batch of one of the extension's own commands.
    pub fn of(place: Place, words: &[&[u8]]) -> Self {
        let mut batch = Self::default();
        batch.add(place, words);
        batch
    }

    pub fn of_script(place: Place, script: &'static Script, keys: &[&[u8]], arguments: &[&[u8]]) -> Self {
        let mut batch = Self::default();
        batch.add_script(place, script, keys, arguments);
        batch
    }

    /// Adds one of the extension's own commands, whose name is the first of `words`.
    pub fn add(&mut self, place: Place, words: &[&[u8]]) {
        Encoder::write_words(self, place, words);
    }

    pub fn add_script(&mut self, place: Place, script: &'static Script, keys: &[&[u8]], arguments: &[&[u8]]) {
        self.scripts.push((self.requests.len(), script));
        let key_count = keys.len().to_string();
        self.add(place, &[&[b"EVALSHA", script.hash(), key_count.as_bytes()], keys, arguments].concat());
    }

    /// The script that the request at `index` calls, if it is one of the extension's.
    pub fn script(&self, index: usize) -> Option<&'static Script> {
        self.scripts.binary_search_by_key(&index, |&(caller, _)| caller).ok().map(|found| self.scripts[found].1)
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

    /// The key of a request that has one key and needs nothing but to be sent to that key's shard.
    #[inline(always)]
    pub fn plain_key(&self, request: &Request) -> Option<Key<'_>> {
        let is_plain = request.routing == Routing::Keys && request.spec.keys == Keys::First;
        let arguments = self.arguments(request);
        (is_plain && arguments.count() > 0).then(|| arguments.key(0))
    }

    pub fn name(&self, request: &Request) -> &[u8] {
        Reply(&self.bytes[request.wire.clone()]).strings().next().unwrap_or_default()
    }

    /// The command's name, for messages.
    pub fn label(&self, request: &Request) -> String {
        let name = self.name(request);
        name[..name.len().min(64)].escape_ascii().to_string()
    }
}

/// The arguments of one request.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    bytes: &'a [u8],
    spans: &'a [ArgumentSpan],
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    pub fn key(self, position: usize) -> Key<'a> {
        let ArgumentSpan { end, length, prefix_len } = self.spans[position];
        Key { full: &self.bytes[end - length as usize..end], prefix_len: prefix_len as usize }
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        (0..self.count()).map(move |position| self.key(position).full)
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
