//! Guards over the pool's connections. Dropping one gives back what it held, so no error path can forget to.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::connection::Connection;
use super::pool::{Holder, Pooled, Release, pool, release};
use super::server_batch::{Claim, ServerBatch};
use crate::config::Server;
use crate::system::next_id;

/// The connections of one object.
pub struct Owner(Holder);

impl Owner {
    /// `None` follows the INI setting.
    pub fn new(persistent: Option<bool>) -> Self {
        Self(Holder { id: next_id(), is_persistent: persistent.unwrap_or_else(|| pool().settings.persistent) })
    }

    /// Gives up the connections that no `Pin` holds.
    pub fn release(&self) {
        release(|entry| entry.holder == Some(self.0) && entry.pin.is_none(), Release::KeepIdle);
    }

    pub fn close(&self) {
        release(|entry| entry.holder == Some(self.0), Release::Close);
    }

    pub fn has_connection_to(&self, server: &Arc<Server>) -> bool {
        pool().find(self.0, server, Claim::Any, Instant::now()).is_some()
    }

    pub(super) fn check_out(&self, batch: &ServerBatch, now: Instant) -> Option<(Lease, Box<Connection>)> {
        let mut pool = pool();
        let index = pool.find(self.0, &batch.server, batch.claim, now)?;
        let Pooled { connection, pin, .. } = pool.lease(index);
        Some((Lease { pin }, connection))
    }

    pub(super) fn check_in(&self, lease: Lease, connection: Box<Connection>, claim: Claim) {
        let pin = if let Claim::ToPin(pin) = claim { Some(pin) } else { lease.pin };
        let mut pool = pool();
        // The entry takes over the lease's place under the cap.
        mem::forget(lease);
        pool.leased -= 1;
        pool.entries.push(Pooled { connection, holder: Some(self.0), pin });
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        release(|entry| entry.holder == Some(self.0), Release::KeepIdle);
    }
}

/// Keeps connections that carry a WATCH or a subscription from eviction and reuse. Dropping it closes them.
pub struct Pin(u64);

impl Pin {
    pub fn unique() -> Self {
        Self(next_id())
    }

    pub fn id(&self) -> u64 {
        self.0
    }

    /// Frees its connections for any use, once they are known to be clean.
    pub fn lift(&self) {
        pool().entries.iter_mut().filter(|entry| entry.pin == Some(self.0)).for_each(|entry| entry.pin = None);
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        pool().entries.retain(|entry| entry.pin != Some(self.0));
    }
}

/// One place under the cap, while an exchange uses it.
pub(super) struct Lease {
    pin: Option<u64>,
}

impl Lease {
    pub fn for_new_connection() -> Option<Self> {
        let mut pool = pool();
        let has_room = pool.make_room(1);
        pool.leased += usize::from(has_room);
        has_room.then(|| Self { pin: None })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        pool().leased -= 1;
    }
}
