//! An entry of `session.save_path` whose host is an alias.

use crate::alias::{self, Alias, Overrides};
use crate::config::{Address, Host, Options, Source, Timeouts};
use crate::error::Result;
use crate::exec::{ClientState, Executor};
use crate::value::Value;

/// Returns the executor for the alias that `address` names, or `None` if it names none. `options` and `timeouts` are
/// those of the entry.
pub fn executor_for(address: &Address, options: &Options, timeouts: Timeouts) -> Option<Result<Executor>> {
    let Source::Fixed(server) = &address.source else { return None };
    let alias = match &server.host {
        Host::Tcp(name, _) => alias::find(name)?,
        Host::Unix(path) => alias::find(path.to_str()?)?,
    };
    let db = Some(address.db).filter(|&db| db != 0);
    let overrides = Overrides { credentials: server.credentials.clone(), db, tls: server.tls.clone() };
    Some(open(&alias, &overrides, options, timeouts))
}

fn open(alias: &Alias, overrides: &Overrides, of_entry: &Options, timeouts: Timeouts) -> Result<Executor> {
    let parsed = alias.parse(&Value::Null)?;
    let timeouts = timeouts.or(parsed.timeouts);
    let options = Options {
        connect_timeout: timeouts.connect.unwrap_or(of_entry.connect_timeout),
        read_timeout: timeouts.read.unwrap_or(of_entry.read_timeout),
        persistent: of_entry.persistent.or(parsed.options.persistent),
        socket_rules: of_entry.socket_rules,
        reconnect: of_entry.reconnect,
        ..parsed.options
    };
    parsed.servers.executor(overrides, ClientState::new(options))
}
