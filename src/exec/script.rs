//! The extension's own commands and Lua scripts, sent in batches.

use std::time::Instant;

use super::{Client, Conditions, Parcel, Replies};
use crate::error::Result;
use crate::resp::{ErrorCode, Reply, encode};
use crate::routing::Place;

pub struct Script {
    source: String,
    hash: String,
}

impl Script {
    pub fn new(parts: &[&str]) -> Self {
        // Comments stay in the files, so that they are not sent.
        let lines = parts.iter().flat_map(|part| part.lines()).map(str::trim);
        let source = lines.filter(|line| !line.is_empty() && !line.starts_with("--")).collect::<Vec<_>>().join("\n");
        Self { hash: redis::Script::new(&source).get_hash().to_owned(), source }
    }

    /// Sends the source, for where a NOSCRIPT could not be answered in time or in order.
    pub fn write_eval(&self, out: &mut Vec<u8>, keys: &[&[u8]], arguments: &[&[u8]]) {
        write_script_call(out, [b"EVAL", self.source.as_bytes()], keys, arguments);
    }
}

fn write_script_call(out: &mut Vec<u8>, head: [&[u8]; 2], keys: &[&[u8]], arguments: &[&[u8]]) {
    let mut digits = itoa::Buffer::new();
    let key_count = [digits.format(keys.len()).as_bytes()];
    encode::array(out, 3 + keys.len() + arguments.len());
    for word in head.iter().chain(&key_count).chain(keys).chain(arguments) {
        encode::bulk(out, word);
    }
}

impl Client {
    /// Runs one script and gives its reply. An error reply is an `Err`.
    pub fn script(
        &self,
        place: Place,
        script: &'static Script,
        keys: &[&[u8]],
        arguments: &[&[u8]],
    ) -> Result<Vec<u8>> {
        Calls::default().script(place, script, keys, arguments).run_one(self, self.deadline())
    }
}

/// Commands that do not depend on each other's order.
#[derive(Default)]
pub struct Calls {
    bytes: Vec<u8>,
    parcels: Vec<Parcel>,
    scripts: Vec<Option<&'static Script>>,
}

impl Calls {
    pub fn read(&mut self, place: Place, words: &[&[u8]]) -> &mut Self {
        self.add(place, true, None, |out| encode::command(out, words))
    }

    pub fn write(&mut self, place: Place, words: &[&[u8]]) -> &mut Self {
        self.add(place, false, None, |out| encode::command(out, words))
    }

    pub fn script(&mut self, place: Place, script: &'static Script, keys: &[&[u8]], arguments: &[&[u8]]) -> &mut Self {
        let head: [&[u8]; 2] = [b"EVALSHA", script.hash.as_bytes()];
        self.add(place, false, Some(script), |out| write_script_call(out, head, keys, arguments))
    }

    fn add(
        &mut self,
        place: Place,
        is_read: bool,
        script: Option<&'static Script>,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> &mut Self {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.parcels.push(Parcel::new(start..self.bytes.len(), place, is_read));
        self.scripts.push(script);
        self
    }

    /// The reply to the only call. An error reply is an `Err`.
    pub fn run_one(&self, client: &Client, deadline: Instant) -> Result<Vec<u8>> {
        let replies = self.run(client, deadline);
        client.checked(self.parcels[0].place, replies.get(0)).map(|reply| reply.0.to_vec())
    }

    /// One result for each call. A script that its server does not have is sent again in full.
    pub fn run(&self, client: &Client, deadline: Instant) -> Replies {
        let mut replies = Replies::default();
        client.send(&self.bytes, &self.parcels, Conditions::until(deadline), &mut replies);

        let mut in_full = Self::default();
        let mut positions = Vec::new();
        for (index, (parcel, script)) in self.parcels.iter().zip(&self.scripts).enumerate() {
            if let Some(script) = script.filter(|_| {
                replies
                    .get(index)
                    .is_ok_and(|reply| reply.error().is_some_and(|line| line.code() == ErrorCode::NoScript))
            }) {
                let mut words: Vec<&[u8]> = Reply(&self.bytes[parcel.wire.clone()]).strings().collect();
                words.splice(..2, [b"EVAL", script.source.as_bytes()]);
                in_full.write(parcel.place, &words);
                positions.push(index);
            }
        }
        if !positions.is_empty() {
            client.send(&in_full.bytes, &in_full.parcels, Conditions::until(deadline), &mut replies);
            for (offset, index) in positions.into_iter().enumerate() {
                replies.results.swap(index, self.parcels.len() + offset);
            }
            replies.results.truncate(self.parcels.len());
        }
        replies
    }
}
