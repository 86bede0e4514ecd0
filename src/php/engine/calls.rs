//! Calls into PHP, and the engine's state.
//!
//! A fatal error jumps over Rust's destructors. `guarded` catches that jump and turns it into an `Err`, and
//! `resume_fatal_error` takes it up again once our frames have unwound.

use std::ffi::{CStr, CString, c_int};
use std::mem::ManuallyDrop;
use std::panic::AssertUnwindSafe;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

use ext_php_rs::types::Zval;
use ext_php_rs::zend::try_catch;

use super::api::{self, executor_globals};
use crate::error::{Error, ErrorKind, Result};

static IS_DYING: AtomicBool = AtomicBool::new(false);

fn pending_exception() -> *mut api::zend_object {
    // SAFETY: a plain read of a global.
    unsafe { executor_globals.exception }
}

/// Runs something that may run userland code. An exception that it throws stays pending.
pub(super) fn guarded<T>(enter: impl FnOnce() -> T) -> Result<T> {
    match try_catch(AssertUnwindSafe(enter)) {
        Ok(value) if pending_exception().is_null() => return Ok(value),
        Ok(_) => {}
        Err(_) => IS_DYING.store(true, Ordering::Relaxed),
    }
    Err(Error::new(ErrorKind::Userland, "userland code threw"))
}

/// The caller must own nothing that needs dropping.
#[inline]
pub(super) fn resume_fatal_error() {
    if IS_DYING.load(Ordering::Relaxed) {
        IS_DYING.store(false, Ordering::Relaxed);
        // SAFETY: this goes on with the jump that the engine began.
        unsafe { ext_php_rs::zend::bailout() }
    }
}

/// Catches what userland threw. `exit`, a fatal error and the end of a Fiber cannot be caught.
pub fn catch() -> Option<Zval> {
    // SAFETY: the pointer is null or a live object, and our reference is taken before the engine drops its own.
    unsafe {
        let exception = pending_exception().as_mut().filter(|_| !IS_DYING.load(Ordering::Relaxed))?;
        if api::zend_is_unwind_exit(exception) || api::zend_is_graceful_exit(exception) {
            return None;
        }
        let mut caught = Zval::new();
        caught.set_object(exception);
        api::zend_clear_exception();
        Some(caught)
    }
}

pub fn throw(exception: Zval) {
    // SAFETY: the engine checks that it is throwable, and takes over its reference.
    unsafe { api::zend_throw_exception_object(&raw mut *ManuallyDrop::new(exception)) }
}

pub fn call(callable: &Zval, arguments: &mut [Zval]) -> Result<Zval> {
    let (mut result, count) = (Zval::new(), arguments.len() as u32);
    let callable = std::ptr::from_ref(callable).cast_mut();
    // SAFETY: all pointers are to live values, and the engine only reads the callable.
    guarded(|| unsafe {
        api::_call_user_function_impl(null_mut(), callable, &raw mut result, count, arguments.as_mut_ptr(), null_mut())
    })?;
    Ok(if result.is_reference() { result.dereference().shallow_clone() } else { result })
}

/// The result's destructor counts as part of the call.
pub fn call_for_effect(callable: &Zval, arguments: &mut [Zval]) -> Result<()> {
    let result = call(callable, arguments)?;
    guarded(|| drop(result))
}

fn find_function(name: &str) -> *mut api::zend_function {
    // SAFETY: the engine reads exactly the name's bytes.
    unsafe { api::zend_fetch_function_str(name.as_ptr().cast(), name.len()) }
}

pub fn has_function(name: &str) -> bool {
    !find_function(name).is_null()
}

pub fn call_function(name: &str, arguments: &mut [Zval]) -> Result<Zval> {
    let (function, mut result, count) = (find_function(name), Zval::new(), arguments.len() as u32);
    if function.is_null() {
        return Err(Error::refused(format!("the function {name}() is not available")));
    }
    // SAFETY: the function exists and needs no object, and all pointers are to live values.
    guarded(|| unsafe {
        api::zend_call_known_function(
            function,
            null_mut(),
            null_mut(),
            &raw mut result,
            count,
            arguments.as_mut_ptr(),
            null_mut(),
        );
    })?;
    Ok(result)
}

/// Hides notices and warnings, also from the user's error handler.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    const HIDDEN: c_int = (api::E_NOTICE | api::E_WARNING) as c_int;
    // SAFETY: plain reads and writes of integer globals.
    unsafe {
        let shown = (executor_globals.error_reporting, executor_globals.user_error_handler_error_reporting);
        executor_globals.error_reporting &= !HIDDEN;
        executor_globals.user_error_handler_error_reporting &= !HIDDEN;
        let result = work();
        // Only our own bits, since Fibers may end their calls in any order.
        executor_globals.error_reporting |= shown.0 & HIDDEN;
        executor_globals.user_error_handler_error_reporting |= shown.1 & HIDDEN;
        result
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

pub fn notice(message: &str) -> Result<()> {
    let message = c_string(message);
    // SAFETY: the format takes one C string.
    guarded(|| unsafe { api::zend_error(api::E_USER_NOTICE as c_int, c"%s".as_ptr(), message.as_ptr()) })
}

pub fn log_error(message: &str) {
    const LOG_NOTICE: c_int = 5;
    // SAFETY: it takes a C string, and runs no userland code.
    unsafe { api::php_log_err_with_severity(c_string(message).as_ptr(), LOG_NOTICE) }
}

fn interrupt_pending() -> bool {
    // SAFETY: the flag is one byte in every PHP version. A signal handler sets it, hence the volatile read.
    unsafe { (&raw const executor_globals.vm_interrupt).cast::<bool>().read_volatile() }
}

/// Does what the engine does between two statements, such as running async signal handlers.
pub fn run_interrupts() -> Result<()> {
    if interrupt_pending() {
        // SAFETY: these are the steps of the engine's own interrupt handler, on flags of one byte.
        guarded(|| unsafe {
            (&raw mut executor_globals.vm_interrupt).cast::<bool>().write_volatile(false);
            if (&raw const executor_globals.timed_out).cast::<bool>().read_volatile() {
                api::zend_timeout();
            }
            if let Some(handle) = api::zend_interrupt_function {
                handle(executor_globals.current_execute_data);
            }
        })?;
    }
    Ok(())
}

/// Also those of a program without async signals, which cannot dispatch while a native loop runs.
pub fn run_signal_handlers() -> Result<()> {
    run_interrupts()?;
    if has_function("pcntl_signal_dispatch") {
        call_function("pcntl_signal_dispatch", &mut [])?;
    }
    Ok(())
}

/// What PHP values may still take under `memory_limit`.
pub fn memory_room() -> usize {
    const CHUNK: usize = 2 << 20;
    /// A script close to its limit can still read small replies, which fit in the chunks that it has.
    const LEAST: usize = 256 << 10;
    // SAFETY: plain reads of the engine's counters.
    let (limit, used) = unsafe { (api::core_globals.memory_limit, api::zend_memory_usage(true)) };
    usize::try_from(limit).map_or(usize::MAX, |limit| limit.saturating_sub(used + CHUNK).max(LEAST))
}

/// Has the allocator give up the chunks that it keeps for reuse, as it would itself before failing.
pub fn reclaim_memory() {
    // SAFETY: it takes the engine's own heap, frees nothing that is in use and runs no userland code.
    unsafe { api::zend_mm_gc(api::zend_mm_get_heap()) };
}

pub fn is_command_line() -> bool {
    // SAFETY: the SAPI's name is a static C string, set before any extension starts.
    matches!(unsafe { CStr::from_ptr(api::sapi_module.name) }.to_bytes(), b"cli" | b"phpdbg")
}

/// It may autoload a class.
pub fn is_callable(value: &Zval) -> Result<bool> {
    guarded(|| value.is_callable())
}

pub fn setting(name: &str) -> Option<String> {
    // SAFETY: the engine reads exactly the name's bytes, and gives null or a C string, which is copied at once.
    let value =
        unsafe { api::zend_ini_string(name.as_ptr().cast(), name.len(), 0).as_ref().map(|text| CStr::from_ptr(text)) };
    value.map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

/// Writes to PHP's log, if it has one. A real warning could run an error handler that throws.
pub fn warn(message: &str) {
    // SAFETY: a plain read of a global.
    if unsafe { api::core_globals.log_errors } || setting("error_log").is_some() {
        log_error(&format!("PHP Warning:  redis_shard: {message}"));
    }
}
