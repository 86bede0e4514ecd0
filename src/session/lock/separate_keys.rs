//! The protocol for an endpoint that refuses keys of different slots in one command, as serverless services do.
//!
//! The lock keeps phpredis's name, which falls in another slot than the session. So each command has one key. Such an
//! endpoint may run the commands of a pipeline on different servers at once, so each step waits for the reply to the
//! step before.

use std::sync::LazyLock;
use std::time::Duration;

use super::{BeginFailure, BeginOptions, BeginResult, FinishOptions, RELEASE, flag};
use crate::command::{Batch, Script};
use crate::error::{Error, Result};
use crate::exec::Response;
use crate::session::hosts::Location;
use crate::system::{Instant, millis};

static TAKE: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("take.lua")]));
pub static CONFIRM: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("confirm.lua")]));

/// A lock that is about to expire is extended to this time, so that it outlasts the write that follows.
const TIME_TO_WRITE: Duration = Duration::from_secs(5);

pub fn begin(location: &Location<'_>, options: &BeginOptions<'_>) -> std::result::Result<BeginResult, BeginFailure> {
    let lease = millis(options.lease).to_string();
    let taken =
        run_on_lock(location, &TAKE, &[options.token, &lease, options.dead_holder], location.executor.deadline());
    let holder = taken.reply(0)?;
    if !holder.is(options.token) {
        return Ok(BeginResult::busy(holder));
    }
    read(location, options).map_err(|error: Error| BeginFailure { error, may_hold_lock: true })
}

fn read(location: &Location<'_>, options: &BeginOptions<'_>) -> Result<BeginResult> {
    let mut batch = match options.refresh {
        "" => Batch::of(location.place(), &[b"GET", location.key()]),
        lifetime => Batch::of(location.place(), &[b"GETEX", location.key(), b"EX", lifetime.as_bytes()]),
    };
    batch.add(location.place(), &[b"PTTL", location.key()]);
    let response = location.send_batch(batch, location.executor.deadline());
    let data = response.reply(0)?;
    if options.must_exist && data.is_nil() {
        run_on_lock(location, &RELEASE, &[options.token], location.executor.deadline()).reply(0)?;
        return Ok(BeginResult::Unknown);
    }
    Ok(BeginResult::locked(data, response.reply(1)?))
}

pub fn finish(location: &Location<'_>, options: &FinishOptions<'_>) -> Result<bool> {
    let has_run = match options.command {
        [] => true,
        [name, arguments @ ..] => {
            let is_locked = confirm_lock(location, options)?;
            if is_locked {
                location.send(name, arguments).reply(0)?;
            }
            is_locked
        }
    };
    if options.unlocks {
        run_on_lock(location, &RELEASE, &[options.token], options.deadline).reply(0)?;
    }
    Ok(has_run)
}

/// Returns whether the write may go ahead: the lock is still ours, or was free and the session is unchanged.
fn confirm_lock(location: &Location<'_>, options: &FinishOptions<'_>) -> Result<bool> {
    let least = millis(TIME_TO_WRITE).to_string();
    let arguments = [options.token, &least, flag(options.retakes_if_still.is_some())];
    Ok(match run_on_lock(location, &CONFIRM, &arguments, options.deadline).reply(0)?.text() {
        Some("held") => true,
        Some("retaken") => {
            Some(location.send(b"GET", &[]).reply(0)?.bytes().unwrap_or_default()) == options.retakes_if_still
        }
        _ => false,
    })
}

fn run_on_lock(location: &Location<'_>, script: &'static Script, arguments: &[&str], deadline: Instant) -> Response {
    let arguments: Vec<&[u8]> = arguments.iter().map(|argument| argument.as_bytes()).collect();
    location.send_batch(Batch::of_script(location.place(), script, &[location.lock_key()], &arguments), deadline)
}
