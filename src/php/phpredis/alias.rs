//! A `Redis` whose host is an alias.

use std::cell::RefCell;
use std::rc::Rc;

use super::connection_info::{ConnectTarget, ConnectionInfo};
use crate::alias::transactions::CrossShardMulti;
use crate::alias::{self, AliasServers, Overrides};
use crate::exec::ClientState;
use crate::php::aliases;
use crate::php::classes::prelude::*;

/// What a `Redis` needs of its alias after `connect()`.
pub struct AliasInUse {
    pub servers: AliasServers,
    /// What `connect()`, `auth()` and `select()` have chosen.
    pub overrides: RefCell<Overrides>,
    pub cross_shard_multi: CrossShardMulti,
}

/// Builds the state of a `Redis` for an alias or a plain host, without connecting.
pub fn open(mut target: ConnectTarget) -> Result<Rc<ClientObject>> {
    let Some(alias) = alias::find(target.host_name()) else { return target.open(None) };
    // Programs catch `RedisException` around `connect()`, and would not catch a `ValueError`.
    let as_failure = |error: Error| Error::refused(error.to_string());
    let parsed = aliases::parse(&alias, &Value::Null).map_err(as_failure)?;
    target.default_timeouts = parsed.timeouts;
    let overrides = Overrides { credentials: target.credentials.clone(), db: target.db, tls: target.tls()? };
    let state = ClientState::new(target.adapt_redis_options(parsed.options));
    let executor = parsed.servers.executor(&overrides, state).map_err(as_failure)?;
    let in_use = AliasInUse {
        servers: parsed.servers,
        overrides: overrides.into(),
        cross_shard_multi: parsed.cross_shard_multi,
    };
    Ok(ConnectionInfo::attach(target, Some(in_use), executor))
}
