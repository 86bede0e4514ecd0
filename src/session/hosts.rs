//! Which entry of `session.save_path` has a session, and under which keys. The rules are phpredis's.

use std::time::Duration;

use super::alias;
use crate::client::{executor_for_addresses, executor_for_seeds};
use crate::command::{Batch, Place};
use crate::config::{SessionHost, SessionServers};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{CallOptions, ClientState, Executor, KeyGroup, Response};
use crate::resp::ErrorCode;
use crate::routing::placement::{slot, tag_or_key};
use crate::system::{BoundedCache, Instant};

const LOCK_SUFFIX: &[u8] = b"_LOCK";
const PROBE_AGAIN_AFTER: Duration = Duration::from_secs(10);

/// The last probe of each server, by the server's name.
static LOGIN_PROBES: BoundedCache<String, LoginProbe> = BoundedCache::empty();

/// The result of trying a server without a login.
#[derive(Clone, Copy)]
struct LoginProbe {
    probed_at: Instant,
    requires_login: bool,
}

struct WeightedHost {
    executor: Executor,
    /// The executor with the login in the entry's URL. It is used only if the server requires a login.
    executor_with_login: Option<Executor>,
    is_alias: bool,
    weight: u64,
    prefix: Vec<u8>,
}

/// The entries of `session.save_path`.
pub struct Hosts(Vec<WeightedHost>);

/// Where one session is stored.
pub struct Location<'a> {
    pub executor: &'a Executor,
    /// The session's key, and then its lock's. A resharding moves them together.
    keys: KeyGroup,
}

impl Hosts {
    pub fn new(entries: Vec<SessionHost>) -> Result<Self> {
        entries.into_iter().map(WeightedHost::new).collect::<Result<_>>().map(Self)
    }

    /// Returns where a session is stored. The id's first four bytes, modulo the total weight, select the host. The
    /// weights are counted from the last entry.
    pub fn locate(&self, id: &[u8]) -> Result<Location<'_>> {
        let start = std::array::from_fn(|index| id.get(index).copied().unwrap_or(0));
        let total: u64 = self.0.iter().map(|host| host.weight).sum();
        let mut position = u64::from(u32::from_ne_bytes(start)) % total.max(1);
        let mut chosen = None;
        for host in self.0.iter().rev() {
            if position < host.weight {
                chosen = Some(host);
                break;
            }
            position -= host.weight;
        }
        let host = match chosen {
            Some(host) if !id.is_empty() => host,
            _ => return Err(Error::value("the session id is empty")),
        };
        let key = host.executor.prefixed(&[&host.prefix, id].concat());
        let executor = match &host.executor_with_login {
            Some(with_login) if host.requires_login(&key.full) => with_login,
            _ => &host.executor,
        };
        Ok(Location {
            executor,
            keys: KeyGroup { others: vec![host.lock_key(&key.full)], first: key, is_secret: true },
        })
    }
}

impl WeightedHost {
    fn new(SessionHost { servers, weight, prefix, options, timeouts }: SessionHost) -> Result<Self> {
        let state = ClientState::new(options);
        let mut is_alias = false;
        let mut executor_of = |address| {
            let of_alias = alias::executor_for(&address, &state.options.borrow(), timeouts);
            is_alias = of_alias.is_some();
            of_alias.unwrap_or_else(|| executor_for_addresses(vec![address], state.clone()))
        };
        let (executor, executor_with_login) = match servers {
            SessionServers::One(address) => (executor_of(address)?, None),
            SessionServers::LoginIfNeeded { without, with } => (executor_of(without)?, Some(executor_of(with)?)),
            SessionServers::Cluster(seeds) => (executor_for_seeds(&seeds, state)?, None),
        };
        Ok(Self { executor, executor_with_login, is_alias, weight: weight.into(), prefix })
    }

    /// Returns the key of a session's lock, `<key>_LOCK`. On an alias or a Cluster, where phpredis has no lock, the
    /// name must lead to the session's server. So on an alias it gets the key as its tag, unless the key has a tag. On
    /// a Cluster it is the first of `<key>_LOCK`, `{<key>}_LOCK` and `{<tag>}<key>_LOCK` that is in the session's slot.
    fn lock_key(&self, key: &[u8]) -> Vec<u8> {
        let plain = [key, LOCK_SUFFIX].concat();
        let tagged = [b"{", key, b"}", LOCK_SUFFIX].concat();
        if self.executor.topology.shards().is_some() {
            return if self.is_alias && tag_or_key(key) == key { tagged } else { plain };
        }
        let own_slot = slot::of_key(key);
        let found = [plain.clone(), tagged].into_iter().find(|name| slot::of_key(name) == own_slot);
        found.unwrap_or_else(|| [format!("{{{}}}", slot::tag_for(own_slot)).as_bytes(), &plain].concat())
    }

    /// Returns whether the server refuses this key to a client with no login. The result is cached for
    /// `PROBE_AGAIN_AFTER`.
    fn requires_login(&self, key: &[u8]) -> bool {
        let name = self.executor.topology.name(0);
        let known = LOGIN_PROBES.get(&name);
        if let Some(probe) = known
            && probe.probed_at.elapsed() < PROBE_AGAIN_AFTER
        {
            return probe.requires_login;
        }
        let requires_login = match self.executor.send(Batch::of(0, &[b"GET", key]), self.executor.deadline()).reply(0) {
            Err(error) if error.is_transient() => return known.is_some_and(|probe| probe.requires_login),
            Err(error) => {
                error.kind() == ErrorKind::Auth
                    || matches!(error.code(), Some(ErrorCode::NoAuth | ErrorCode::NoPermission))
            }
            Ok(_) => false,
        };
        LOGIN_PROBES.set(name, LoginProbe { probed_at: Instant::now(), requires_login });
        requires_login
    }
}

impl Location<'_> {
    pub fn key(&self) -> &[u8] {
        &self.keys.first.full
    }

    pub fn lock_key(&self) -> &[u8] {
        &self.keys.others[0]
    }

    /// Returns the session's place. A handover can change it with any batch.
    pub fn place(&self) -> Place {
        self.executor.topology.place(self.keys.first.key())
    }

    /// Sends a batch whose requests name the session's `place`.
    pub fn send_batch(&self, batch: Batch, deadline: Instant) -> Response {
        self.executor.send_with(batch, &CallOptions { group: Some(&self.keys), ..CallOptions::until(deadline) })
    }

    /// Sends a command whose first argument is the session's key.
    pub fn send(&self, name: &[u8], arguments: &[&[u8]]) -> Response {
        self.send_batch(Batch::of(self.place(), &[&[name, self.key()], arguments].concat()), self.executor.deadline())
    }

    pub fn server_name(&self) -> String {
        self.executor.topology.name(self.place())
    }
}
