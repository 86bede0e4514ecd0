//! Cyclic ids, counted on one shard and spread so that no two shards give the same one.

use super::{Handle, Judged};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::exec::Calls;
use crate::recipes::reshard::ID_KEYS;

impl Handle {
    /// An `Ok(Err(_))` is the false of an error reply.
    pub fn id(&self, name: &[u8], max: i64) -> Result<std::result::Result<i64, Judged<'static>>> {
        self.require_atomic("id")?;
        let client = &self.client;
        let key = client.name_key(&[ID_KEYS, name].concat());
        let (place, position, count) = match client.topology.shards() {
            Some(shards) => {
                let current = self.binding.map(|binding| binding.place).or(self.current.get());
                let place = current.unwrap_or_else(|| self.shard_of(name));
                (place, i64::from(place), i64::from(shards.count()))
            }
            // Nodes come and go, so a Cluster has one counter for each name.
            None => (client.topology.place(key.key()), 0, 1),
        };
        let cycle = max / count;
        if cycle < 1 {
            return Err(Error::value(format!("id(): $max must be at least the number of shards, {count}")));
        }
        let deadline = client.deadline();
        let replies = Calls::default().write(place, &[b"INCR", &key.full]).run(client, deadline);
        let reply = replies.get(0)?;
        if let Some(line) = reply.error() {
            let notice = self.tolerate(place, line, Some(format!("INCR {}", quoted(&key.full))))?;
            return Ok(Err(Judged::False { notice }));
        }
        let counter = reply.int().ok_or_else(|| Error::new(ErrorKind::OutcomeUnknown, "unexpected reply to INCR"))?;
        let step = (i128::from(counter) - 1).rem_euclid(cycle.into()) as i64;
        if step == cycle - 1 && counter > 0 {
            // Ids depend only on the counter modulo the cycle, so a failure here changes none.
            Calls::default().write(place, &[b"DECRBY", &key.full, cycle.to_string().as_bytes()]).run(client, deadline);
        }
        Ok(Ok(step * count + position + 1))
    }
}
