//! `auth()`, `select()` and `reset()` of `Redis`.
//!
//! Each only changes which pooled connections the object borrows. It verifies the change at once, so that it fails when
//! phpredis would. That costs no round trip if a pooled connection already has that login or db.

use std::sync::Arc;

use super::casts::to_int;
use super::commands::submit_words;
use super::connection_info::{self, ConnectionInfo, address_of, server_of};
use super::transaction;
use crate::alias::Overrides;
use crate::client::verify::VerifyLevel;
use crate::client::{Mode, executor_for_addresses};
use crate::command::Shape;
use crate::config::Source;
use crate::error::TransportFault;
use crate::exec::Executor;
use crate::login::Credentials;
use crate::php::classes::commands::MethodFn;
use crate::php::classes::prelude::*;
use crate::resp::ErrorLine;

pub const METHODS: &[(&str, MethodFn)] = &[
    ("auth", |call| auth(call, &values_of(call)?[0])),
    ("select", |call| select(call, to_int(&values_of(call)?[0]))),
    ("reset", reset),
];

/// A change of an object's login or db.
pub enum Switch {
    Login(Credentials),
    /// `None` is db 0, or on an alias the db of its addresses.
    Db(Option<u32>),
}

impl Switch {
    /// Returns an executor with the object's options and connections, and with this change.
    pub fn executor(&self, object: &ClientObject) -> Result<Executor> {
        let executor = &object.client.executor;
        let state = executor.state.clone();
        if let Some(alias) = &ConnectionInfo::of(object)?.alias {
            return alias.servers.executor(&self.applied_to(&alias.overrides.borrow()), state);
        }
        let mut address = address_of(executor)?.clone();
        match self {
            Self::Login(login) => {
                address.source = Source::Fixed(Arc::new(server_of(executor)?.with_credentials(Some(login.clone()))));
            }
            Self::Db(db) => address.db = db.unwrap_or(0),
        }
        executor_for_addresses(vec![address], state)
    }

    /// Makes `$this` send its later commands through `executor`, which must be the result of `Switch::executor`.
    pub fn complete(&self, call: &Call<'_>, object: &ClientObject, executor: Executor) -> Result<()> {
        if let Some(alias) = &ConnectionInfo::of(object)?.alias {
            alias.overrides.replace_with(|overrides| self.applied_to(overrides));
        }
        call.set_state(ClientObject::with_attachment(object.client.moved_to(executor), object.attachment.clone()));
        Ok(())
    }

    fn applied_to(&self, overrides: &Overrides) -> Overrides {
        match self {
            Self::Login(login) => Overrides { credentials: Some(login.clone()), ..overrides.clone() },
            Self::Db(db) => Overrides { db: *db, ..overrides.clone() },
        }
    }

    /// Makes the change if the server accepts it, and returns whether it has.
    fn complete_if_verified(&self, call: &Call<'_>, object: &ClientObject, level: VerifyLevel) -> Result<Zval> {
        let executor = self.executor(object)?;
        if let Self::Login(_) = self {
            keep_connections(&object.client.executor, &executor);
        }
        let is_verified = is_verified(object, &executor, level)?;
        if is_verified {
            self.complete(call, object, executor)?;
        }
        Ok(engine::boolean(is_verified))
    }
}

/// Lets the object's open connections log in again as the user of `after`.
fn keep_connections(before: &Executor, after: &Executor) {
    for place in before.topology.known_node_places() {
        let Some((old, _)) = before.topology.known_primary(place) else { continue };
        if let Some((new, _)) = after.topology.known_primary(place).filter(|(new, _)| new.host == old.host) {
            before.state.owner.change_login(&old, &new);
        }
    }
}

/// Verifies the executor's login or db. Returns false, and sets the last error, for an error reply that phpredis
/// returns false for. Any other failure is an `Err`.
fn is_verified(object: &ClientObject, executor: &Executor, level: VerifyLevel) -> Result<bool> {
    let Err(error) = ConnectionInfo::of(object)?.verify(executor, level) else { return Ok(true) };
    match error.fault() {
        Some(TransportFault::SetupRefused(message)) if ErrorLine(message.as_bytes()).is_about_command() => {
            executor.state.last_error.replace(Some(message.clone()));
            Ok(false)
        }
        _ => Err(error),
    }
}

fn require_no_subscription(object: &ClientObject, method: &str) -> Result<()> {
    if object.client.is_subscribed() {
        return Err(Error::refused(format!("{method}() cannot be used inside a subscription")));
    }
    Ok(())
}

/// Fails if keys are watched. `what` is an operation that would leave the connection that holds the WATCH.
fn require_no_watch(object: &ClientObject, what: &str) -> Result<()> {
    if !object.client.watched().is_empty() {
        return Err(Error::refused(format!("{what} cannot be used while keys are watched: call it before watch()")));
    }
    Ok(())
}

pub fn auth(call: &Call<'_>, given: &Value<'_>) -> Result<Zval> {
    let credentials = connection_info::credentials(given)?;
    let object = call.state::<ClientObject>()?;
    let Some(credentials) = credentials else { return Ok(engine::boolean(false)) };
    object.client.require_atomic("auth")?;
    require_no_subscription(&object, "auth")?;
    require_no_watch(&object, "auth()")?;
    Switch::Login(credentials).complete_if_verified(call, &object, VerifyLevel::Login)
}

pub fn select(call: &Call<'_>, db: i64) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let Ok(db) = i32::try_from(db).and_then(u32::try_from) else { return Ok(engine::boolean(false)) };
    require_no_subscription(&object, "select")?;
    let client = &object.client;
    let switch = Switch::Db(Some(db));
    if client.mode() == Mode::Pipeline {
        require_no_watch(&object, "select() in a pipeline")?;
    }
    match client.mode() {
        Mode::Atomic => switch.complete_if_verified(call, &object, VerifyLevel::Db),
        _ if !client.executor.topology.has_one_database() => Err(Error::refused(
            "select() cannot be used in a pipeline or a transaction on an alias with several shards",
        )),
        Mode::Multi if client.is_in_pipeline() => {
            Err(Error::refused("select() cannot be used in a transaction inside a pipeline"))
        }
        // The db is verified before the SELECT is queued, since it decides where the later commands run.
        _ if !is_verified(&object, &switch.executor(&object)?, VerifyLevel::Db)? => Ok(engine::boolean(false)),
        _ => {
            ConnectionInfo::of(&object)?.queued_db.set(Some(db));
            submit_words(call, client, &[b"SELECT", db.to_string().as_bytes()], Shape::Bool)
        }
    }
}

fn reset(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    transaction::forget(&object)?;
    // Releasing closes a connection that has a client name or other state of its own.
    object.client.executor.state.owner.release();
    Switch::Db(None).complete_if_verified(call, &object, VerifyLevel::Login)
}
