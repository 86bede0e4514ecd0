//! Keeps PHP's fatal errors and Rust's panics from crossing into each other's frames.
//!
//! A fatal error is a jump that runs no destructor, and any allocation of a PHP value can raise one. So whatever may
//! allocate or run userland code runs under `catching_fatal`, and what it borrows is owned outside. The jump then
//! becomes an `Err`, our frames unwind as usual, and `enter` takes the jump up again.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{from_mut, null, null_mut};

use super::{api, globals};
use crate::error::{Error, ErrorKind, Result};

/// Every call from PHP into the extension runs in here. `None` after a panic.
///
/// The caller must own nothing that needs dropping, since a fatal error leaves from here by a jump.
#[inline(always)]
pub fn enter<T>(work: impl FnOnce() -> T) -> Option<T> {
    let result = try_jump(work).and_then(std::thread::Result::ok);
    if globals::is_dying() {
        drop(result);
        globals::set_dying(false);
        // SAFETY: this goes on with the jump that the engine began.
        unsafe { api::ext_php_rs_zend_bailout() }
    }
    result
}

/// The half of `enter` that is enough for work which can raise no fatal error.
#[inline(always)]
pub(super) fn catching_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Runs something that builds PHP values. After a fatal error nothing more is run.
#[inline(always)]
pub fn catching_fatal<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    if globals::is_dying() {
        return Err(userland_error());
    }
    try_jump(work).ok_or_else(userland_error)?.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Runs something that may run userland code. An exception that it throws stays pending, and is an `Err` here.
pub(super) fn guarded<T>(work: impl FnOnce() -> T) -> Result<T> {
    let value = catching_fatal(|| Ok(work()))?;
    if globals::pending_exception().is_null() { Ok(value) } else { Err(userland_error()) }
}

/// Stands for an exception that is pending, or a fatal error that is under way.
pub fn userland_error() -> Error {
    Error::new(ErrorKind::Userland, "userland code threw")
}

struct Attempt<F, T> {
    work: Option<F>,
    /// Stays `None` after a jump.
    result: Option<std::thread::Result<T>>,
}

/// The crate's own `try_catch` allocates on every call.
#[inline(always)]
fn try_jump<F: FnOnce() -> T, T>(work: F) -> Option<std::thread::Result<T>> {
    unsafe extern "C" fn run<F: FnOnce() -> T, T>(attempt: *const c_void) -> *const c_void {
        // SAFETY: `try_jump` passes its own `Attempt`, and does not touch it meanwhile.
        let attempt = unsafe { &mut *attempt.cast_mut().cast::<Attempt<F, T>>() };
        attempt.result = attempt.work.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
        null()
    }
    let (mut attempt, mut unused) = (Attempt { work: Some(work), result: None }, null_mut());
    // SAFETY: the function only calls `run` with the pointer. A jump back to it can leak what `work` owned, no more.
    if unsafe { api::ext_php_rs_zend_try_catch(run::<F, T>, from_mut(&mut attempt).cast(), &raw mut unused) } {
        globals::set_dying(true);
    }
    attempt.result
}
