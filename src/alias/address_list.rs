//! Parses a list of addresses that is one text, into the array that `RedisShard` takes.
//!
//! The text has the syntax of `session.save_path`. Entries are separated by commas or spaces, and each is an address
//! with an optional query string, or only a query string for Sentinel or a Cluster.

use crate::config::{ENCODING_HINT, is_only_parameters, may_hold_password, parse_query};
use crate::error::{Error, Result, quoted};
use crate::value::{Pair, Value};

/// Each parameter of an entry, and its name in an address map.
const PARAMETERS: [(&str, &str); 12] = [
    ("weight", "weight"),
    ("name", "name"),
    ("db", "db"),
    ("database", "db"),
    ("auth", "auth"),
    ("tls", "tls"),
    ("timeout", "connect_timeout"),
    ("connect_timeout", "connect_timeout"),
    ("replicas", "replicas"),
    ("sentinel", "sentinels"),
    ("service", "service"),
    ("sentinel_auth", "sentinel_auth"),
];

pub struct AddressList {
    /// The shards, or a Cluster's seeds.
    pub entries: Value<'static>,
    pub is_cluster: bool,
}

impl AddressList {
    /// Parses a text, or the texts of a setting that is an array.
    pub fn parse(setting: &Value<'_>) -> Result<Self> {
        let texts = match setting {
            Value::Array(_) => setting.items().map(Value::trimmed).collect::<Result<Vec<_>>>()?.join(","),
            _ => setting.trimmed()?.to_owned(),
        };
        let text = texts.split('&').map(str::trim).collect::<Vec<_>>().join("&");
        let is_separator = |letter: char| letter == ',' || letter.is_whitespace();
        let has_password = may_hold_password(&text);
        let mut shards = Vec::new();
        let mut seeds = Vec::new();
        let mut follows_password = false;
        for entry in text.split(is_separator).filter(|entry| !entry.is_empty()) {
            let (location, query) =
                if is_only_parameters(entry) { ("", entry) } else { entry.split_once('?').unwrap_or((entry, "")) };
            let parameters = parse_query(query);
            if follows_password && !is_clearly_an_address(location) {
                let problem = "an entry after a password needs a port or a scheme";
                return Err(Error::value(format!("{problem}; {ENCODING_HINT}")));
            }
            follows_password |= query.contains("auth");
            match parameters.get("seed") {
                Some(_) if !location.is_empty() => return Err(Error::value("write a Cluster as seed[]=host:port&…")),
                Some(hosts) => seeds.extend(seeds_of(hosts, &parameters, has_password)?),
                None => shards.push(address_of(location, parameters.entries(), has_password)?),
            }
        }
        match (shards.is_empty(), seeds.is_empty()) {
            (true, true) => {
                Err(Error::value("there is no address: give a list such as \"10.0.0.1:6379, 10.0.0.2:6379\""))
            }
            (false, false) => Err(Error::value("a Cluster must be the only entry")),
            (false, true) => Ok(Self { entries: Value::list(shards), is_cluster: false }),
            (true, false) => Ok(Self { entries: Value::list(seeds), is_cluster: true }),
        }
    }
}

/// Returns false for a text that may be the rest of a password with a comma or a space in it.
fn is_clearly_an_address(location: &str) -> bool {
    let has_port = location.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    location.is_empty() || location.contains("://") || location.starts_with('/') || has_port
}

/// Returns an address for each of `hosts`, with the entry's other parameters.
fn seeds_of(hosts: &Value<'_>, parameters: &Value<'static>, has_password: bool) -> Result<Vec<Value<'static>>> {
    let others: Vec<_> = parameters.entries().iter().filter(|(name, _)| !name.is_word("seed")).cloned().collect();
    as_list(hosts).items().map(|host| address_of(host.trimmed()?, &others, has_password)).collect()
}

/// Returns an address string, or with `parameters` an address map. `has_password` keeps an unknown parameter out of
/// the error, since it may be the end of a password.
fn address_of(location: &str, parameters: &[Pair<'static>], has_password: bool) -> Result<Value<'static>> {
    let host = Value::from(location.as_bytes().to_vec());
    if parameters.is_empty() {
        return Ok(host);
    }
    let mut fields = Vec::new();
    if !location.is_empty() {
        fields.push(("host", host));
    }
    for (name, value) in parameters {
        match name.choice(&PARAMETERS) {
            Ok("sentinels") => fields.push(("sentinels", as_list(value).into_owned())),
            Ok(field) => fields.push((field, value.clone())),
            Err(_) if has_password => return Err(Error::value(format!("a parameter is unknown; {ENCODING_HINT}"))),
            Err(error) => return Err(error.about(format_args!("the parameter {}", quoted(name.bytes())))),
        }
    }
    Ok(Value::map(fields))
}

fn as_list<'v>(value: &Value<'v>) -> Value<'v> {
    if let Value::Array(_) = value { value.clone() } else { Value::list([value.clone()]) }
}
