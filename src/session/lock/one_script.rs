//! The usual protocol: one script locks and reads, and another writes and unlocks.

use std::sync::LazyLock;

use super::{BeginFailure, BeginOptions, BeginResult, FinishOptions, flag};
use crate::command::{Batch, Script};
use crate::error::Result;
use crate::session::hosts::Location;
use crate::system::millis;

static BEGIN: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("begin.lua")]));
static FINISH: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("finish.lua")]));

pub fn begin(location: &Location<'_>, options: &BeginOptions<'_>) -> std::result::Result<BeginResult, BeginFailure> {
    let lease = millis(options.lease).to_string();
    let arguments = [options.token, &lease, flag(options.must_exist), options.dead_holder, options.refresh];
    let batch = Batch::of_script(
        location.place(),
        &BEGIN,
        &[location.key(), location.lock_key()],
        &arguments.map(str::as_bytes),
    );
    let response = location.send_batch(batch, location.executor.deadline());
    let [verdict, detail, millis_to_live] = response.reply(0)?.fields();
    Ok(match verdict.text() {
        Some("read") => BeginResult::locked(detail, millis_to_live),
        Some("busy") => BeginResult::busy(detail),
        _ => BeginResult::Unknown,
    })
}

pub fn finish(location: &Location<'_>, options: &FinishOptions<'_>) -> Result<bool> {
    let may_retake = flag(options.retakes_if_still.is_some());
    let last_seen = options.retakes_if_still.unwrap_or_default();
    let arguments = [options.token.as_bytes(), may_retake.as_bytes(), last_seen, flag(options.unlocks).as_bytes()];
    let batch = Batch::of_script(
        location.place(),
        &FINISH,
        &[location.key(), location.lock_key()],
        &[&arguments, options.command].concat(),
    );
    Ok(location.send_batch(batch, options.deadline).reply(0)?.int() == Some(1))
}
