//! The cursor scans, with one cursor over all shards.

use std::collections::VecDeque;
use std::rc::Rc;

use super::{Batch, Handle, Judged, Results};
use crate::command::{Command, Given};
use crate::error::{Error, Result};
use crate::exec::{Calls, Client};
use crate::resp::Reply;
use crate::routing::Place;
use crate::value::Value;

/// The server's cursor times the number of shards, plus the shard's position. Zero is both start and end.
pub type Cursor = u128;

impl Handle {
    /// One step of a scan whose cursor is argument `at`. Its reply is `[cursor, elements]`, and the cursor to go on with is given beside it.
    pub fn scan(
        &self,
        command: &'static Command,
        arguments: &mut [Value<'_>],
        at: usize,
        mut cursor: Cursor,
    ) -> Result<(Cursor, Results)> {
        self.require_atomic(command.name)?;
        let (retries, prefixes) = (self.client.options().scan_retries, self.client.options().scan_prefixes);
        match arguments[at + 1].bytes() {
            [] => arguments[at + 1] = Value::Null,
            pattern if prefixes => arguments[at + 1] = self.client.name_key(pattern).full.into(),
            _ => {}
        }
        let places =
            if at == 0 { scanned_places(&self.client, self.binding.map(|binding| binding.place))? } else { vec![0] };
        let count = places.len() as Cursor;
        loop {
            let position = cursor % count;
            arguments[at] = (cursor / count).to_string().into_bytes().into();
            let mut batch = Batch::default();
            self.encode(&mut batch, command, Given::Values(arguments))?;
            let results = match at {
                0 => self.bound(super::Binding { place: places[position as usize], origin: None }).run(batch, true)?,
                _ => self.run(batch, true)?,
            };
            let Judged::Reply(reply) = results.judge(self, 0)? else { return Ok((0, results)) };
            let [next, elements] = reply.fields();
            let next = next.text().and_then(|next| next.parse::<u64>().ok()).unwrap_or(0);
            cursor = if next == 0 { (position + 1) % count } else { Cursor::from(next) * count + position };
            // An empty shard must not end a loop that stops at the first empty page.
            if cursor == 0 || elements.elements().len() > 0 || !(retries || next == 0) {
                return Ok((cursor, results));
            }
        }
    }
}

fn scanned_places(client: &Client, only: Option<Place>) -> Result<Vec<Place>> {
    if client.options().proxy {
        return Err(Error::refused("SCAN has no key, and behind a proxy only keyed commands are sent"));
    }
    only.map_or_else(|| client.topology.every_place(client.lookup(client.deadline())), |place| Ok(vec![place]))
}

/// The keys of `scanAll()`, fetched a page at a time and given without the prefix.
pub struct KeyWalk {
    client: Rc<Client>,
    only: Option<Place>,
    pattern: Vec<u8>,
    prefix_len: usize,
    count: String,
    /// The places that are left, once the walk has begun.
    places: Option<VecDeque<Place>>,
    cursor: Vec<u8>,
    page: VecDeque<Vec<u8>>,
    pub position: i64,
}

impl KeyWalk {
    pub fn new(handle: &Handle, pattern: Option<&[u8]>, count: i64) -> Self {
        let prefix = &handle.client.options().prefix;
        let escaped =
            prefix.iter().flat_map(|&byte| b"\\*?[".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
        Self {
            client: Rc::clone(&handle.client),
            only: handle.binding.map(|binding| binding.place),
            pattern: escaped.chain(pattern.unwrap_or(b"*").iter().copied()).collect(),
            prefix_len: prefix.len(),
            count: count.to_string(),
            places: None,
            cursor: b"0".to_vec(),
            page: VecDeque::new(),
            position: 0,
        }
    }

    pub fn rewind(&mut self) {
        (self.places, self.cursor, self.position) = (None, b"0".to_vec(), 0);
        self.page.clear();
    }

    pub fn current(&mut self) -> Result<Option<&[u8]>> {
        if self.places.is_none() {
            self.places = Some(scanned_places(&self.client, self.only)?.into());
        }
        while let Some(places) = self.places.as_mut().filter(|places| !places.is_empty() && self.page.is_empty()) {
            let words = [b"SCAN", &self.cursor[..], b"MATCH", &self.pattern, b"COUNT", self.count.as_bytes()];
            let reply = Calls::default().read(places[0], &words).run_one(&self.client, self.client.deadline())?;
            let [next, keys] = Reply(&reply).fields();
            self.page.extend(keys.strings().filter_map(|key| key.get(self.prefix_len..)).map(<[u8]>::to_vec));
            self.cursor = next.bytes().unwrap_or(b"0").to_vec();
            if self.cursor == b"0" {
                places.pop_front();
            }
        }
        Ok(self.page.front().map(Vec::as_slice))
    }

    pub fn advance(&mut self) -> Result<()> {
        self.current()?;
        self.position += i64::from(self.page.pop_front().is_some());
        Ok(())
    }
}
