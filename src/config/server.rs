//! What tells one connection's far end from another's.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::TlsOptions;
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

/// What each new connection checks the server to be, since those who named it may be out of date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Unchecked,
    Primary,
    /// One that is in step with its primary. Any other may still be empty.
    Replica,
    /// It also has to be told to serve reads.
    ClusterReplica,
    /// A replica that has been in step before. It is read from only while its primary is down.
    DetachedReplica,
    DetachedClusterReplica,
}

impl Role {
    pub fn is_replica(self) -> bool {
        !matches!(self, Self::Unchecked | Self::Primary)
    }

    pub fn is_cluster_replica(self) -> bool {
        matches!(self, Self::ClusterReplica | Self::DetachedClusterReplica)
    }

    pub fn is_detached(self) -> bool {
        matches!(self, Self::DetachedReplica | Self::DetachedClusterReplica)
    }

    /// For a replica's role.
    pub fn detached(self) -> Self {
        if self.is_cluster_replica() { Self::DetachedClusterReplica } else { Self::DetachedReplica }
    }
}

/// A socket may be shared by exactly those who have an equal `Server`.
#[derive(Clone, PartialEq, Eq)]
pub struct Server {
    /// A hash of the host. First, so that most comparisons end here.
    pub fingerprint: u64,
    pub host: Host,
    pub credentials: Option<Credentials>,
    pub tls: Option<Arc<TlsOptions>>,
    /// The host name that a Cluster announces for it, which its certificate may be for.
    pub announced_name: Option<String>,
    pub role: Role,
    /// What its connections are called in CLIENT LIST.
    pub client_name: Option<Arc<str>>,
}

impl Server {
    pub fn new(host: Host, credentials: Option<Credentials>, tls: Option<Arc<TlsOptions>>) -> Self {
        let fingerprint = BuildHasherDefault::<DefaultHasher>::default().hash_one(&host);
        Self { fingerprint, host, credentials, tls, announced_name: None, role: Role::Unchecked, client_name: None }
    }

    /// The device and inode of its socket, if it has a path. One path can lead to two servers, from two chroots or
    /// working directories.
    pub fn socket_file(&self) -> Option<[u64; 2]> {
        let Host::Unix(path) = &self.host else { return None };
        path.metadata().map(|file| [file.dev(), file.ino()]).ok()
    }

    pub fn with_client_name(self, client_name: Option<Arc<str>>) -> Self {
        Self { client_name, ..self }
    }

    pub fn in_role(self, role: Role) -> Self {
        Self { role, ..self }
    }
}
