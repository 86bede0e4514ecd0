//! What tells one connection's far end from another's.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::Arc;

use super::each_option;
use crate::error::{Error, Result};
use crate::value::Value;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(name, port) if name.contains(':') => write!(formatter, "[{name}]:{port}"),
            Self::Tcp(name, port) => write!(formatter, "{name}:{port}"),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

/// Has no `Debug` or `Display`, so that it cannot reach a message.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub user: Option<Vec<u8>>,
    pub password: Vec<u8>,
}

impl Credentials {
    /// An empty password means no login, unless a user is named: that one may be `nopass`.
    pub fn new(user: Vec<u8>, password: Vec<u8>) -> Option<Self> {
        if password.is_empty() && matches!(&user[..], b"" | b"default") {
            return None;
        }
        Some(Self { user: (!user.is_empty()).then_some(user), password })
    }

    pub fn parse(value: &Value<'_>) -> Result<Option<Self>> {
        // `getenv()` gives false for a variable that is not set.
        let part = |part: Option<&Value<'_>>| match part {
            None | Some(Value::Null | Value::Bool(false)) => Ok(Vec::new()),
            Some(part) => part.binary(),
        };
        let (user, password) = match (value, value.entries()) {
            (Value::Array(_), []) => (None, None),
            (_, [(Value::Int(_), password)]) => (None, Some(password)),
            (_, [(Value::Int(_), user), (Value::Int(_), password)]) => (Some(user), Some(password)),
            (Value::Array(_), named) if named.iter().all(|(key, _)| matches!(key.bytes(), b"user" | b"pass")) => {
                (value.get("user"), value.get("pass"))
            }
            _ => (None, Some(value)),
        };
        match (part(user), part(password)) {
            (Ok(user), Ok(password)) => Ok(Self::new(user, password)),
            _ => Err(Error::value("must be a password or [user, password]")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TlsOptions {
    pub cafile: Option<PathBuf>,
    pub local_cert: Option<PathBuf>,
    pub local_pk: Option<PathBuf>,
    pub peer_name: Option<String>,
    pub trust_any_peer: bool,
}

impl TlsOptions {
    pub fn parse(value: &Value<'_>) -> Result<Self> {
        if !matches!(value, Value::Array(_)) {
            return Err(Error::value("must be an array of cafile, local_cert, local_pk, peer_name and verify_peer"));
        }
        // Absolute, because php-fpm changes directory for each request and the pool outlives it.
        let file = |value: &Value<'_>| match value.trimmed()? {
            "" => Ok(None),
            path => std::fs::metadata(path)
                .and_then(|_| std::path::absolute(path))
                .map(Some)
                .map_err(|cause| Error::value(format!("cannot read {}: {cause}", path.escape_debug()))),
        };
        let mut tls = Self::default();
        each_option(value, |name, value| {
            match name {
                "cafile" => tls.cafile = file(value)?,
                "local_cert" => tls.local_cert = file(value)?,
                "local_pk" => tls.local_pk = file(value)?,
                "peer_name" => tls.peer_name = Some(value.trimmed()?.to_owned()).filter(|name| !name.is_empty()),
                "verify_peer" => tls.trust_any_peer = !value.switch()?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        if tls.local_pk.is_some() && tls.local_cert.is_none() {
            return Err(Error::value("local_pk needs local_cert"));
        }
        Ok(tls)
    }
}

/// A socket may be shared by exactly those who have an equal `Server`.
#[derive(PartialEq, Eq)]
pub struct Server {
    /// First, so that most comparisons end here.
    fingerprint: u64,
    pub host: Host,
    pub credentials: Option<Credentials>,
    pub tls: Option<Arc<TlsOptions>>,
    /// A Sentinel named it, so each new connection checks that it still is the primary.
    pub must_be_primary: bool,
}

impl Server {
    pub fn new(
        host: Host,
        credentials: Option<Credentials>,
        tls: Option<Arc<TlsOptions>>,
        must_be_primary: bool,
    ) -> Arc<Self> {
        let fingerprint = BuildHasherDefault::<DefaultHasher>::default().hash_one(&host);
        Arc::new(Self { fingerprint, host, credentials, tls, must_be_primary })
    }
}
