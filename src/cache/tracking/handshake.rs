//! The first commands on a tracking connection, which turn on tracking and find out what kind of server it is.
//!
//! The connection uses RESP3, in which a connection that receives invalidations can still send any command.

use std::io::{self, Read};

use bytemuck::{Pod, Zeroable};
use redis::{Parser, PushKind, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::socket::TrackingSocket;
use crate::cache::memory::{Features, UncachedReason};
use crate::resp::ErrorLine;
use crate::system::{Instant, background};

/// A command's name and arguments.
pub type StaticCommand = &'static [&'static [u8]];

/// Switches to RESP3, and later serves as the heartbeat. Unlike PING, it needs no permission and reports the role.
pub const HELLO: StaticCommand = &[b"HELLO", b"3"];
const INFO_COMMANDSTATS: StaticCommand = &[b"INFO", b"commandstats"];
const INFO_MEMORY: StaticCommand = &[b"INFO", b"memory"];
/// Eight times the 32 MB that a server buffers for a subscriber by default.
const MIN_MEMORY_TO_GO_UNREAD: u64 = 256 << 20;
const CLUSTER_INFO: StaticCommand = &[b"CLUSTER", b"INFO"];
/// The starts of the lines of `info_command`'s reply that must not change.
const WATCHED_FIELDS: [&str; 3] = ["cmdstat_swapdb:", "cluster_state:", "cluster_current_epoch:"];

/// The hash of a part of the `WatchedState` that the server has not told.
pub const UNKNOWN: u64 = 0;

/// Why a tracking connection did not open.
pub struct OpenError {
    pub reason: UncachedReason,
    pub detail: String,
}

/// What the handshake has found.
pub struct Handshake {
    pub watched: WatchedState,
    pub features: Features,
    /// Whether the server can bear this connection while nobody reads it. It must limit what it buffers, as it does for
    /// a subscriber, and that limit must be a small part of its `maxmemory`.
    pub may_go_unread: bool,
    /// When `CLIENT TRACKING` was sent. Its reply counts as the first heartbeat.
    pub sent_at: Instant,
}

/// Hashes of the server's state that no invalidation reports. The listener closes the connection if they change.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WatchedState {
    /// HELLO's field `role`.
    pub role: u64,
    /// The `WATCHED_FIELDS` in the reply to `info_command`. It is `UNKNOWN` if the login may not run that command.
    pub watched_fields: u64,
}

/// Returns the command that the listener repeats to detect a SWAPDB, or a change in the Cluster's state.
pub fn info_command(features: Features) -> StaticCommand {
    if features.is_cluster_node { CLUSTER_INFO } else { INFO_COMMANDSTATS }
}

/// A socket whose reads time out at a deadline.
struct DeadlineSocket<'a> {
    socket: &'a mut TrackingSocket,
    deadline: Instant,
}

impl OpenError {
    pub fn unreachable(detail: impl ToString) -> Self {
        Self { reason: UncachedReason::Unreachable, detail: detail.to_string() }
    }
}

/// Makes the server send an invalidation for every change of a key under `prefixes`. Takes two round trips.
pub fn perform(
    socket: &mut TrackingSocket,
    parser: &mut Parser,
    prefixes: &[Vec<u8>],
    deadline: Instant,
) -> Result<Handshake, OpenError> {
    let mut socket = DeadlineSocket { socket, deadline };
    let [hello, hpttl_info, memory] =
        socket.pipeline(parser, [HELLO, &[b"COMMAND", b"INFO", b"HPTTL"], INFO_MEMORY])?;
    check_accepted("HELLO 3", &hello)?;
    let features = Features {
        is_cluster_node: field(&hello, "mode") == Some(&Value::BulkString(b"cluster".to_vec())),
        has_field_expiry: has_field_expiry(&hello, &hpttl_info),
    };

    let mut client_tracking: Vec<&[u8]> = vec![b"CLIENT", b"TRACKING", b"ON", b"BCAST"];
    for prefix in prefixes {
        client_tracking.extend([b"PREFIX", &prefix[..]]);
    }
    // By default the server limits only a subscriber's output buffer. That limit protects the server if the listener
    // stops reading. A refusal is accepted, so that a login with no channel permissions still works.
    let subscribe: StaticCommand = &[b"SUBSCRIBE", b"__redis__:invalidate"];
    let sent_at = Instant::now();
    let [tracking, subscribed, info] =
        socket.pipeline(parser, [&client_tracking, subscribe, info_command(features)])?;
    check_accepted("CLIENT TRACKING", &tracking)?;
    let watched = WatchedState { role: hash_of_role(&hello), watched_fields: hash_of_watched_fields(&info) };
    let may_go_unread = error_text(&subscribed).is_none() && !has_little_memory(&memory);
    Ok(Handshake { watched, features, may_go_unread, sent_at })
}

fn has_little_memory(info: &Value) -> bool {
    let text: String = redis::from_redis_value_ref(info).unwrap_or_default();
    let limit = text.lines().find_map(|line| line.strip_prefix("maxmemory:")?.parse::<u64>().ok());
    limit.is_some_and(|limit| (1..MIN_MEMORY_TO_GO_UNREAD).contains(&limit))
}

/// Reads the reply to COMMAND INFO HPTTL. Where COMMAND is refused, only a version before 7.4 rules the feature out.
fn has_field_expiry(hello: &Value, hpttl_info: &Value) -> bool {
    if error_text(hpttl_info).is_none() {
        return *hpttl_info != Value::Array(vec![Value::Nil]);
    }
    let Some(Value::BulkString(version)) = field(hello, "version") else { return true };
    let older_versions: [&[u8]; 3] = [b"6.", b"7.0.", b"7.2."];
    !older_versions.iter().any(|older| version.starts_with(older))
}

pub fn hash_of_role(hello: &Value) -> u64 {
    if let Some(Value::BulkString(role)) = field(hello, "role") { xxh3_64(role) } else { UNKNOWN }
}

/// Hashes the lines of an INFO reply that start with one of `WATCHED_FIELDS`. Returns `UNKNOWN` for an error reply.
pub fn hash_of_watched_fields(info: &Value) -> u64 {
    let Ok(text) = redis::from_redis_value_ref::<String>(info) else { return UNKNOWN };
    let is_watched = |line: &&str| WATCHED_FIELDS.iter().any(|field| line.starts_with(field));
    xxh3_64(text.lines().filter(is_watched).collect::<String>().as_bytes())
}

fn field<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    let is_named = |key: &Value| matches!(key, Value::BulkString(key) if key == name.as_bytes());
    map.as_map_iter()?.find(|(key, _)| is_named(key)).map(|(_, value)| value)
}

/// Returns `None` if the reply is not an error.
fn error_text(reply: &Value) -> Option<String> {
    let Value::ServerError(error) = reply else { return None };
    Some(format!("{} {}", error.code(), error.details().unwrap_or_default()))
}

fn check_accepted(command: &str, reply: &Value) -> Result<(), OpenError> {
    match error_text(reply) {
        Some(text) => {
            Err(OpenError { reason: UncachedReason::Refused, detail: format!("it refused {command}: {text}") })
        }
        None => Ok(()),
    }
}

impl DeadlineSocket<'_> {
    /// Sends the commands together, and returns their replies. A transient error, such as LOADING, fails the call.
    fn pipeline<const N: usize>(
        &mut self,
        parser: &mut Parser,
        commands: [&[&[u8]]; N],
    ) -> Result<[Value; N], OpenError> {
        for command in commands {
            self.socket.queue(command);
        }
        let mut replies = [const { Value::Nil }; N];
        for reply in &mut replies {
            *reply = self.next_reply(parser)?;
            if let Some(text) = error_text(reply)
                && ErrorLine(text.as_bytes()).code().is_transient()
            {
                return Err(OpenError::unreachable(text));
            }
        }
        Ok(replies)
    }

    /// Reads the next reply. Invalidations are skipped, because no entry depends on this connection before its
    /// handshake has ended.
    fn next_reply(&mut self, parser: &mut Parser) -> Result<Value, OpenError> {
        loop {
            match parser.parse_value(&mut *self).map_err(OpenError::unreachable)? {
                // The reply to SUBSCRIBE is a push message too.
                Value::Push { kind, .. } if kind != PushKind::Subscribe => {}
                reply => return Ok(reply),
            }
        }
    }
}

impl Read for DeadlineSocket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let timeout = self.deadline - Instant::now();
            if timeout.is_zero() || background::must_stop() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let count = self.socket.read(buffer, timeout)?;
            if count > 0 {
                return Ok(count);
            }
        }
    }
}
