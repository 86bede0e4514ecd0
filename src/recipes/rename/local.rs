//! A rename within one shard: native where the server allows it, by script where not.

use std::sync::Arc;
use std::time::Instant;

use super::scripts::RENAME;
use crate::config::{RenameMode, Server};
use crate::error::Result;
use crate::exec::{Calls, Client};
use crate::memo::Memo;
use crate::resp::{ErrorCode, Reply};
use crate::routing::Place;

/// By server and by whether it is RENAMENX: a host may have removed only one of the two.
static IS_REFUSED: Memo<(Arc<Server>, bool), bool> = Memo::empty();

pub struct LocalRename<'a> {
    pub client: &'a Client,
    pub place: Place,
    pub is_nx: bool,
    pub deadline: Instant,
}

impl LocalRename<'_> {
    fn memo_key(&self) -> Result<(Arc<Server>, bool)> {
        Ok((self.client.topology.route(self.place, self.client.lookup(self.deadline))?.server, self.is_nx))
    }

    /// `None` until the server has been tried.
    pub fn needs_script(&self) -> Result<Option<bool>> {
        let (mode, proxy) = (self.client.options().rename, self.client.options().proxy);
        Ok(match mode {
            RenameMode::Auto if !proxy => IS_REFUSED.get(&self.memo_key()?),
            _ => Some(mode != RenameMode::Native),
        })
    }

    /// Finds out by renaming `key` onto itself, which changes nothing.
    pub fn probe(&self, key: &[u8]) -> Result<bool> {
        let verb: &[u8] = if self.is_nx { b"RENAMENX" } else { b"RENAME" };
        self.learn(Calls::default().read(self.place, &[verb, key, key]).run(self.client, self.deadline).get(0)?)
    }

    /// Remembers what the reply to a native rename shows. True if the script should be used instead.
    pub fn learn(&self, reply: Reply<'_>) -> Result<bool> {
        if self.client.options().rename != RenameMode::Auto {
            return Ok(false);
        }
        // A NOPERM about a key would stop the script as well.
        let is_refused = reply.error().is_some_and(|line| line.refuses_command("rename"));
        if is_refused || reply.error().is_none_or(|line| line.code() == ErrorCode::NoSuchKey) {
            IS_REFUSED.set(self.memo_key()?, is_refused);
        }
        Ok(is_refused)
    }

    pub fn write_script(&self, out: &mut Vec<u8>, source: &[u8], target: &[u8]) {
        RENAME.write_eval(out, &[source, target], &[if self.is_nx { b"nx" } else { b"" }]);
    }
}
