//! An entry of `session.save_path`, read exactly as phpredis reads it: by PHP's own URL and query parsers, and casts.
//!
//! An entry that phpredis cannot run with, such as a `redis://` URL or a list of Sentinels, is left to our own parser.

use percent_encoding::percent_decode_str;

use super::casts::{to_flag, to_float, to_int, to_text};
use super::connection_info::{self, ConnectTarget};
use crate::config::{Address, SavePathEntry, Server, SessionHost, SessionServers, Source, parse_client_name};
use crate::login::Credentials;
use crate::php::classes::prelude::*;
use crate::php::engine::Url;

/// Reads one entry. Returns `None` for an entry that phpredis cannot run with.
pub fn read_entry(entry: SavePathEntry<'_>) -> Result<Option<SessionHost>> {
    match entry {
        SavePathEntry::Address(text) => read_server(text),
        SavePathEntry::Cluster(query) => read_cluster(&parse_query(query)?),
    }
}

fn read_server(text: &str) -> Result<Option<SessionHost>> {
    let text = text.strip_prefix("unix:").map_or_else(|| text.to_owned(), |rest| format!("file:{rest}"));
    let Some(url) = engine::parse_url(&text)? else { return Ok(None) };
    let Some(host) = host_of(&url) else { return Ok(None) };
    let parameters = match (&url.query, &url.fragment) {
        (Some(query), Some(fragment)) => parse_query(&format!("{query}#{fragment}"))?,
        (Some(query), None) => parse_query(query)?,
        (None, _) => Value::Null,
    };
    let target = ConnectTarget { host, port: url.port.into(), ..target_of(&parameters)? };
    // A negative db is the server's default.
    let db = u32::try_from(parameters.get("database").map_or(0, to_int) as i32).unwrap_or(0);
    let weight = u32::try_from(parameters.get("weight").map_or(1, to_int) as i32).ok().filter(|&weight| weight > 0);
    let address_with = |credentials| {
        let address = ConnectTarget { credentials, ..target.clone() }.address()?;
        with_client_name(Address { db, ..address }, &parameters)
    };
    let url_login = login_of(&url).filter(|_| target.credentials.is_none());
    let address = address_with(target.credentials.clone())?;
    let servers = match url_login {
        Some(login) => SessionServers::LoginIfNeeded { without: address, with: address_with(Some(login))? },
        None => SessionServers::One(address),
    };
    Ok(Some(SessionHost {
        weight: weight.ok_or_else(|| Error::value("option weight: must be 1 or more"))?,
        prefix: prefix_of(&parameters, &servers),
        options: target.redis_options()?,
        timeouts: target.own_timeouts(),
        servers,
    }))
}

fn read_cluster(parameters: &Value<'_>) -> Result<Option<SessionHost>> {
    let target = target_of(parameters)?;
    let seeds = parameters.get("seed").unwrap_or(&Value::Null).items().filter_map(|seed| seed.trimmed().ok());
    let seeds = seeds.filter_map(|seed| target.at_host_and_port(seed)?.address().ok());
    let seeds = seeds.map(|seed| with_client_name(seed, parameters)).collect::<Result<Vec<_>>>()?;
    if seeds.is_empty() {
        return Ok(None);
    }
    let servers = SessionServers::Cluster(seeds);
    let options = target.cluster_options()?;
    let timeouts = target.own_timeouts();
    Ok(Some(SessionHost { weight: 1, prefix: prefix_of(parameters, &servers), options, timeouts, servers }))
}

fn parse_query(query: &str) -> Result<Value<'static>> {
    Ok(arguments::of_query(&engine::parse_query(query)?))
}

/// Returns the host as `connect()` takes it. phpredis ignores the path of a URL that has a host.
fn host_of(url: &Url) -> Option<String> {
    match (url.scheme.as_deref(), &url.host, &url.path) {
        (None, Some(host), _) => Some(format!("tcp://{host}")),
        (Some(scheme), Some(host), _) if connection_info::is_network_scheme(scheme) => {
            Some(format!("{scheme}://{host}"))
        }
        (_, None, Some(path)) if path.starts_with('/') => Some(path.clone()),
        (None, None, Some(name)) if !name.contains(['=', ':']) => Some(name.clone()),
        _ => None,
    }
}

fn login_of(url: &Url) -> Option<Credentials> {
    let decoded = |component: &Option<String>| percent_decode_str(component.as_deref().unwrap_or_default()).collect();
    Credentials::new(decoded(&url.user), decoded(&url.password))
}

/// Reads the connection settings in an entry's parameters. The host and the port stay empty.
fn target_of(parameters: &Value<'_>) -> Result<ConnectTarget> {
    let parameter = |name| parameters.get(name).unwrap_or(&Value::Null);
    let mut target = ConnectTarget {
        timeout: to_float(parameter("timeout")),
        read_timeout: to_float(parameter("read_timeout")),
        retry_interval: to_int(parameter("retry_interval")),
        is_persistent: to_flag(parameter("persistent")),
        credentials: credentials_of(parameters)?,
        ..ConnectTarget::default()
    };
    target.set_stream_context(parameter("stream"));
    Ok(target)
}

/// Reads the parameter `auth`. Its entry `file` is our own.
fn credentials_of(parameters: &Value<'_>) -> Result<Option<Credentials>> {
    let Some(auth) = parameters.get("auth") else { return Ok(None) };
    if auth.get("file").is_some() {
        let refresh = parameters.get("auth_refresh").map(Value::positive_seconds).transpose();
        let refresh = refresh.map_err(|error| error.about("option auth_refresh"))?;
        return Credentials::parse(auth, refresh).map_err(|error| error.about("option auth"));
    }
    let is_login = |login: &Credentials| login.user.is_some() || !login.secret().bytes.is_empty();
    Ok(connection_info::credentials(auth)?.filter(is_login))
}

fn prefix_of(parameters: &Value<'_>, servers: &SessionServers) -> Vec<u8> {
    parameters.get("prefix").map_or_else(|| servers.default_prefix().to_vec(), to_text)
}

/// Applies our own parameter `client_name`.
fn with_client_name(mut address: Address, parameters: &Value<'_>) -> Result<Address> {
    if let (Some(name), Source::Fixed(server)) = (parameters.get("client_name"), &mut address.source) {
        let name = parse_client_name(name).map_err(|error| error.about("option client_name"))?;
        *server = Server::clone(server).with_client_name(name).into();
    }
    Ok(address)
}
