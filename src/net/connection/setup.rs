//! The setup commands, which must succeed on a connection before it sends any other command.
//!
//! A command that is pipelined behind a refused AUTH, SELECT or MULTI would run as the wrong user, in the wrong db or
//! outside its transaction. So the connection waits for the reply to each of those once. After that a SELECT or a MULTI
//! is known to succeed, and is pipelined with the commands that rely on it.

use std::ops::Range;
use std::sync::{Arc, Once};

use xxhash_rust::xxh3::xxh3_64;

use super::Connection;
use crate::config::{Role, Server};
use crate::error::TransportFault;
use crate::login::Credentials;
use crate::net::failure::{Cause, Failure};
use crate::net::server_batch::{ExpectedReply, ServerBatch};
use crate::resp::{ErrorCode, ErrorLine, Reply, encode};
use crate::runtime;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setup {
    /// AUTH.
    Login,
    /// CLIENT SETNAME.
    Name,
    /// ROLE, which shows that the server is still a primary, or a replica that is connected to its primary.
    Role,
    /// HELLO, which tells the role to a user who may not run ROLE.
    Hello,
    /// INFO replication, which shows that a replica has data although its primary is down.
    HasSynced,
    /// READONLY, which makes a Cluster's replica serve reads.
    ReadOnly,
    Select(u32),
    /// MULTI and EXEC with nothing between them.
    Multi,
    /// INFO server. Any reply is accepted, and `run_id_in` reads it.
    RunId,
}

/// A hash of a redis-server's `run_id`. One address can lead to several servers, through DNS or a load balancer.
pub type RunId = u64;

pub const UNKNOWN_RUN_ID: RunId = 0;
/// The server has been asked, and has not told.
const NO_RUN_ID: RunId = 1;

impl Connection {
    /// Queues the setup commands that every new connection to `server` needs.
    pub(super) fn queue_first_setups(&mut self, server: &Arc<Server>) {
        self.log_in(server);
        if let Some(name) = &server.client_name {
            self.queue_setup(Setup::Name, &[b"CLIENT", b"SETNAME", name.as_bytes()]);
        }
        if server.role.is_detached() {
            self.queue_setup(Setup::HasSynced, &[b"INFO", b"replication"]);
        } else if server.role != Role::Unchecked {
            self.queue_setup(Setup::Role, &[b"ROLE"]);
        }
        if server.role.is_cluster_replica() {
            self.queue_setup(Setup::ReadOnly, &[b"READONLY"]);
        }
    }

    /// Queues the setup commands that `batch` needs and that this connection has not sent yet.
    #[inline(always)]
    pub fn queue_setups_for(&mut self, batch: &ServerBatch) {
        if let Some(credentials) = &batch.server.credentials {
            self.adopt_password(batch, credentials);
        }
        // A batch with no commands is meant to verify its db. A socket starts in db 0, but only a reply shows that the
        // server needs no login.
        let must_ask = batch.last_db.is_none() && !self.has_answered && self.pending_setups == 0;
        for &db in &batch.dbs {
            // The selected db is always a verified one.
            if must_ask || (db != self.db && !self.verified_dbs.contains(&db)) {
                self.queue_setup(Setup::Select(db), &[b"SELECT", itoa::Buffer::new().format(db).as_bytes()]);
                self.verified_dbs.push(db);
                self.db = db;
            }
        }
        if batch.uses_multi && !self.is_multi_verified {
            self.is_multi_verified = true;
            self.queue_setup(Setup::Multi, &[b"MULTI"]);
            self.queue_setup(Setup::Multi, &[b"EXEC"]);
        }
        if batch.needs_run_id && self.run_id == UNKNOWN_RUN_ID {
            self.queue_setup(Setup::RunId, &[b"INFO", b"server"]);
        }
    }

    #[inline(never)]
    pub(super) fn queue_setup(&mut self, setup: Setup, command: &[&[u8]]) {
        encode::command(self.write_buffer.for_writing(), command);
        self.expected_replies.push_back(ExpectedReply::Setup(setup));
        self.pending_setups += 1;
    }

    /// Checks the reply to a setup command, which begins at `start` in the read buffer.
    #[cold]
    pub(super) fn check_setup(&mut self, setup: Setup, start: usize) -> Result<(), Failure> {
        let reply = Reply(&self.read_buffer[start..]);
        let code = reply.error().map(ErrorLine::code);
        match (setup, code) {
            (Setup::RunId, _) => self.run_id = run_id_in(reply),
            (Setup::Role, Some(ErrorCode::NoPermission | ErrorCode::UnknownCommand)) => {
                self.queue_setup(Setup::Hello, &[b"HELLO", b"2"]);
            }
            (Setup::Role | Setup::Hello | Setup::HasSynced, None) => check_role(setup, reply, &self.server)?,
            (Setup::Multi, None) => {}
            _ if reply.is("OK") => {}
            _ => check_refusal(setup, reply, &self.server)?,
        }
        self.pending_setups -= 1;
        Ok(())
    }
}

/// Reads the reply to INFO server. All servers that report no `run_id` count as the same server.
pub fn run_id_in(info: Reply<'_>) -> RunId {
    if info.error().is_some_and(|line| line.code().is_transient()) {
        return UNKNOWN_RUN_ID;
    }
    let mut lines = info.bytes().unwrap_or_default().split(|&byte| byte == b'\n');
    lines.find(|line| line.starts_with(b"run_id:")).map_or(NO_RUN_ID, xxh3_64)
}

/// Returns whether `run_id` tells its server from all others.
pub fn identifies_server(run_id: RunId) -> bool {
    run_id != UNKNOWN_RUN_ID && run_id != NO_RUN_ID
}

/// Checks that the reply to ROLE, HELLO or INFO replication shows the role that `server` should have.
fn check_role(setup: Setup, reply: Reply<'_>, server: &Server) -> Result<(), Failure> {
    const NOT_A_REPLICA: &str = "the server is not a replica that is in step";
    const NOT_A_PRIMARY: &str = "the server is not a primary";
    let [role, _, _, replication_state] = reply.fields();
    let (has_role, problem) = match (setup, server.role.is_replica()) {
        (Setup::HasSynced, _) => (has_synced(reply), "the replica has never been in step"),
        (Setup::Role, true) => (replication_state.is("connected"), NOT_A_REPLICA),
        (Setup::Role, false) => (role.is("master"), NOT_A_PRIMARY),
        (_, true) => (reply.field("role").is("replica"), NOT_A_REPLICA),
        (_, false) => (reply.field("role").is("master"), NOT_A_PRIMARY),
    };
    if has_role { Ok(()) } else { Err(Failure::unreachable(problem)) }
}

/// Returns the failure for a setup command that the server has refused, or `Ok` if the connection can do without it.
fn check_refusal(setup: Setup, reply: Reply<'_>, server: &Server) -> Result<(), Failure> {
    let code = reply.error().map(ErrorLine::code);
    let text = error_text(reply, server);
    let (cause, problem) = match setup {
        _ if code == Some(ErrorCode::NoAuth) => (Cause::LoginRefused, "the server needs a login".to_owned()),
        // A client name is not worth an outage.
        Setup::Name => {
            static ONCE: Once = Once::new();
            runtime::warn_once(&ONCE, || format!("{} refused client_name: {text}", server.host));
            return Ok(());
        }
        // With ROLE and HELLO both denied, only a READONLY error can show that the server is a replica.
        Setup::Hello | Setup::RunId => return Ok(()),
        Setup::Multi => (Cause::MultiRefused, "cannot start a transaction".to_owned()),
        Setup::Role | Setup::HasSynced => (Cause::Unreachable, "cannot check the server's role".to_owned()),
        Setup::ReadOnly => (Cause::Unreachable, "cannot read from the replica".to_owned()),
        _ if code.is_none_or(ErrorCode::is_transient) => (Cause::Unreachable, "cannot connect".to_owned()),
        Setup::Login => (Cause::LoginRefused, "login failed".to_owned()),
        Setup::Select(db) => (Cause::Misconfigured, format!("cannot select db {db}")),
    };
    let lacks_password = server.credentials.as_ref().is_some_and(|login| login.secret().bytes.is_empty());
    let hint = if cause == Cause::LoginRefused && lacks_password {
        " (a user was given with no password; a password alone is written redis://:password@host)"
    } else {
        ""
    };
    Err(Failure::new(cause, format!("{problem}: {text}{hint}")).with_fault(TransportFault::SetupRefused(text)))
}

/// Returns whether the reply to INFO replication shows a replica that has been connected to its primary.
fn has_synced(info: Reply<'_>) -> bool {
    // A replica that has never been connected gives -1, or in Redis 6.2 the seconds since 1970.
    const PLAUSIBLE_SECONDS: Range<i64> = 0..1_000_000_000;
    let down_for = info.info_field("master_link_down_since_seconds").and_then(|seconds| seconds.parse().ok());
    info.info_field("master_link_status") == Some("up")
        || down_for.is_some_and(|seconds| PLAUSIBLE_SECONDS.contains(&seconds))
}

/// Returns the text of an error reply, without the password.
pub fn error_text(reply: Reply<'_>, server: &Server) -> String {
    let text = reply.error().map_or_else(|| "unexpected reply".to_owned(), ErrorLine::text);
    // Hiding a very short password would garble the message, and so give it away.
    match server.credentials.as_ref().map(Credentials::secret).filter(|secret| secret.bytes.len() > 4) {
        Some(secret) => text.replace(&*String::from_utf8_lossy(&secret.bytes), "***"),
        None => text,
    }
}
