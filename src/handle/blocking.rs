//! Blocking commands, asked of the server one short slice at a time.

use std::time::{Duration, Instant};

use super::Handle;
use crate::command::{Batch, Request, Timeout};
use crate::error::Result;
use crate::exec::{Calls, block_millis, block_seconds};
use crate::resp::Reply;
use crate::routing::Place;
use crate::runtime;
use crate::value::Value;

impl Handle {
    /// Gives the first reply that is not empty; or the empty one, when time is up or a signal has come.
    pub(super) fn block(&self, encoded: &Batch, request: &Request, place: Place) -> Result<Vec<u8>> {
        let client = &self.client;
        let mut words: Vec<Vec<u8>> =
            [encoded.name(request)].into_iter().chain(encoded.arguments(request).iter()).map(<[u8]>::to_vec).collect();
        let timeout = request.spec.timeout.unwrap_or(Timeout::LastSeconds);
        let at = timeout.position(encoded.arguments(request)).unwrap_or(0) + 1;
        let per_second = timeout.units_per_second();
        // A time that is no number, or is negative, goes as it is, for the server to refuse.
        let time = Value::from(&words[at][..]).seconds().ok().map(|time| time / per_second);
        let ends = time.filter(|time| !time.is_zero()).map(|time| Instant::now() + time);
        if words[0] == b"XREAD" && time.is_some_and(|time| time.is_zero() || time > client.longest_slice()) {
            self.pin_newest_ids(&mut words, encoded.keys(request).count(), place)?;
        }
        loop {
            let left = ends.map_or(Duration::MAX, |ends| ends.saturating_duration_since(Instant::now()));
            let slice = left.min(client.longest_slice());
            if time.is_some() {
                words[at] =
                    if per_second == 1 { block_seconds(slice) } else { block_millis(slice).to_string().into_bytes() };
            }
            let replies = client.block(
                place,
                &words.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                request.access == crate::command::Access::Read,
                slice,
            );
            let reply = replies.get(0)?;
            let is_empty = match timeout {
                Timeout::AckMillis => lacks_acks(reply, &words[1..at]),
                _ => reply.is_nil(),
            };
            let is_over = slice == left || ends.is_some_and(|ends| Instant::now() >= ends);
            if !is_empty || is_over || replies.signalled || runtime::interrupt_pending() {
                return Ok(reply.0.to_vec());
            }
        }
    }

    /// `$` means "after the newest", which would skip the entries that come between two slices.
    fn pin_newest_ids(&self, words: &mut [Vec<u8>], streams: usize, place: Place) -> Result<()> {
        let (keys, ids) = words.split_at_mut(words.len() - streams);
        let mut open: Vec<_> = keys[keys.len() - streams..].iter().zip(ids).filter(|(_, id)| **id == b"$").collect();
        let mut calls = Calls::default();
        for (key, _) in &open {
            calls.read(place, &[b"XREVRANGE", key, b"+", b"-", b"COUNT", b"1"]);
        }
        for ((_, id), result) in open.iter_mut().zip(calls.run(&self.client, self.client.deadline()).iter()) {
            let reply = result?;
            if reply.error().is_none() {
                **id = reply.fields::<1>()[0].fields::<1>()[0].bytes().unwrap_or(b"0-0").to_vec();
            }
        }
        Ok(())
    }
}

fn lacks_acks(reply: Reply<'_>, wanted: &[Vec<u8>]) -> bool {
    let counts = reply.int().into_iter().chain(reply.elements().filter_map(Reply::int));
    counts.zip(wanted).any(|(count, wanted)| Some(count) < Value::from(&wanted[..]).int())
}
