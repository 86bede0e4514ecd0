//! Aliases: php.ini puts shards, Sentinel or a Cluster under a host name.
//!
//! An alias holds what php.ini says, as the same addresses and options that `RedisShard` takes. Each use parses them
//! and builds an ordinary `Executor`, so an alias has every feature of that client, resharding included. An alias with
//! a mistake stays in the list, so that its name gives an error and is never looked up in DNS.
//!
//! A program that takes the alias for one server also sends commands that have no key. `keyless` gives each of those
//! the result that one server would give, or refuses it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `settings` | Groups the `redis_shard.alias.*` settings into aliases and their options |
//! | `address_list` | Parses a list of addresses that is one text |
//! | `servers` | An alias's servers, with the login, db and TLS that the program has chosen |
//! | `verify` | Verifies a connection, a login or a db on one shard that answers |
//! | `keyless` | Routes the commands that have no key |
//! | `script` | Tells from a script's source whether it can run on every shard |
//! | `info` | Merges the shards' replies to INFO |
//! | `transactions` | The option `cross_shard_multi` |

mod address_list;
pub mod info;
pub mod keyless;
pub mod script;
mod servers;
mod settings;
#[cfg(test)]
mod tests;
pub mod transactions;
pub mod verify;

use std::sync::Arc;

use address_list::AddressList;
pub use servers::{AliasServers, Overrides};
use transactions::CrossShardMulti;

use crate::config::{OptionMap, Options, Timeouts, parse_db};
use crate::error::{Error, Result};
use crate::system::Mutex;
use crate::value::{Pair, Value};

/// The start of the INI settings' names.
pub const SETTINGS_PREFIX: &str = "redis_shard.alias.";
/// The options that an alias has and `RedisShard` has not.
const OWN_OPTIONS: [&str; 3] = ["db", "database", "cross_shard_multi"];

static ALIASES: Mutex<Vec<Arc<Alias>>> = Mutex::new(Vec::new());

pub struct Alias {
    pub name: String,
    /// The error is the mistake that makes the settings unreadable.
    definition: std::result::Result<Definition, String>,
}

/// What php.ini says of one alias.
struct Definition {
    addresses: AddressList,
    options: Vec<Pair<'static>>,
}

/// An alias whose addresses and options have been parsed and checked.
pub struct ParsedAlias {
    pub servers: AliasServers,
    pub options: Options,
    /// The timeouts that the alias itself sets.
    pub timeouts: Timeouts,
    pub cross_shard_multi: CrossShardMulti,
}

/// Replaces the aliases with those of `settings`, whose names have no `SETTINGS_PREFIX`.
pub fn define(settings: &[(String, Value<'static>)]) {
    *ALIASES.lock() = settings::aliases_of(settings).into_iter().map(Arc::new).collect();
}

/// Returns the alias that a host name stands for. Case is ignored, as in DNS.
pub fn find(host: &str) -> Option<Arc<Alias>> {
    ALIASES.lock().iter().find(|alias| alias.name.eq_ignore_ascii_case(host.trim())).cloned()
}

pub fn all() -> Vec<Arc<Alias>> {
    ALIASES.lock().clone()
}

impl Alias {
    /// Parses the alias. `more_options` take the place of its options of the same names.
    pub fn parse(&self, more_options: &Value<'_>) -> Result<ParsedAlias> {
        let parsed = match &self.definition {
            Ok(definition) => definition.parse(more_options),
            Err(mistake) => Err(Error::value(mistake)),
        };
        parsed.map_err(|error| error.about(format_args!("{SETTINGS_PREFIX}{}", self.name)))
    }
}

impl Definition {
    fn parse(&self, more_options: &Value<'_>) -> Result<ParsedAlias> {
        let is_own = |(name, _): &Pair<'_>| OWN_OPTIONS.iter().any(|own| name.is_word(own));
        let (own, mut of_client): (Vec<_>, Vec<_>) =
            self.options.iter().chain(more_options.entries()).cloned().partition(is_own);
        if !self.addresses.is_cluster {
            add_layout_defaults(&mut of_client);
        }
        let of_client = Value::Array(of_client);
        let options = Options::parse(&of_client)?;
        OptionMap::read(&Value::Array(own), |given| {
            let db = given.get("db", parse_db)?.or(given.get("database", parse_db)?);
            Ok(ParsedAlias {
                servers: AliasServers::parse(&self.addresses, &options, db)?,
                timeouts: OptionMap::read_known(&of_client, Timeouts::read)?,
                cross_shard_multi: given.get("cross_shard_multi", CrossShardMulti::parse)?.unwrap_or_default(),
                options,
            })
        })
    }
}

/// Makes `ketama` the default distribution, and the present layout the default of the previous one.
fn add_layout_defaults(options: &mut Vec<Pair<'_>>) {
    let last = |name| options.iter().rfind(|(key, value)| key.is_word(name) && !value.is_null());
    let value_of = |name| last(name).map(|(_, value)| value.clone());
    let distribution = value_of("distribution").unwrap_or("ketama".into());
    let mut defaults = vec![("distribution".into(), distribution.clone())];
    if last("previous").is_some() {
        defaults.push(("previous_distribution".into(), distribution));
        if last("previous_distribution").is_none() {
            defaults.push(("previous_hash_tags".into(), value_of("hash_tags").unwrap_or_default()));
        }
    }
    // Of two options with one name, the later one counts.
    options.splice(..0, defaults);
}
