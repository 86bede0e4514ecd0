//! Cyclic ids, counted on one shard and spread so that no two shards give the same one.

use super::Handle;
use crate::command::Batch;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::reshard::ID_KEYS;

impl Handle {
    pub fn id_counter(&self, name: &[u8]) -> Vec<u8> {
        self.client.prefixed(&[ID_KEYS, name].concat()).full
    }

    pub fn id(&self, name: &[u8], max: i64) -> Result<i64> {
        self.require_atomic("id")?;
        let (client, key) = (&self.client, self.id_counter(name));
        let (place, position, count) = match client.topology.shards() {
            Some(shards) => {
                let current = self.binding.map(|binding| binding.place).or(self.current.get());
                let place = current.unwrap_or_else(|| self.shard_of(name));
                (place, i64::from(place), i64::from(shards.count()))
            }
            // Nodes come and go, so a Cluster has one counter for each name.
            None => (client.topology.place(client.stored_key(&key)), 0, 1),
        };
        let cycle = max / count;
        if cycle < 1 {
            return Err(Error::value(format!("id(): $max must be at least the number of shards, {count}")));
        }
        let deadline = client.deadline();
        let counter = client.send(Batch::of(place, &[b"INCR", &key]), deadline).reply(0)?.int();
        let counter = counter.ok_or_else(|| Error::new(ErrorKind::OutcomeUnknown, "unexpected reply to INCR"))?;
        let step = (i128::from(counter) - 1).rem_euclid(cycle.into()) as i64;
        if step == cycle - 1 && counter > 0 {
            // Ids depend only on the counter modulo the cycle, so a failure here changes none.
            client.send(Batch::of(place, &[b"DECRBY", &key, cycle.to_string().as_bytes()]), deadline);
        }
        Ok(step * count + position + 1)
    }
}
