//! Save handlers for PHP's session extension. Its symbols are looked up at run time, since a PHP may lack it.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{ManuallyDrop, transmute};
use std::ptr::null_mut;
use std::rc::Rc;

use super::{SUCCESS, api, catching_fatal, enter, lasting, save_path, status, string, symbol};
use crate::error::{Error, Result};

/// An open session. `None` is a failure, which the handler has reported itself.
pub trait SaveHandler {
    fn read(&self, id: &[u8]) -> Option<Vec<u8>>;
    fn write(&self, id: &[u8], data: &[u8]) -> Option<()>;
    fn touch(&self, id: &[u8]) -> Option<()>;
    fn destroy(&self, id: &[u8]) -> Option<()>;
    fn exists(&self, id: &[u8]) -> bool;
    fn close(&self) -> Option<()>;
    /// Like `close`, and runs no userland code.
    fn abandon(&self);
}

pub trait Opener {
    fn open(save_path: &str) -> Option<Rc<dyn SaveHandler>>;
}

/// The extension's place for a handler's state. It may hold what another handler has left, so it is never read through.
type Slot = *mut *mut c_void;
type Text = *mut api::zend_string;

/// `ps_module` of php_session.h.
#[repr(C)]
struct Module {
    name: *const c_char,
    open: unsafe extern "C" fn(Slot, *const c_char, *const c_char) -> c_int,
    close: unsafe extern "C" fn(Slot) -> c_int,
    read: unsafe extern "C" fn(Slot, Text, *mut Text, i64) -> c_int,
    write: unsafe extern "C" fn(Slot, Text, Text, i64) -> c_int,
    destroy: unsafe extern "C" fn(Slot, Text) -> c_int,
    collect_garbage: unsafe extern "C" fn(Slot, i64, *mut i64) -> i64,
    /// The extension's own function.
    create_id: *mut c_void,
    validate_id: unsafe extern "C" fn(Slot, Text) -> c_int,
    update_timestamp: unsafe extern "C" fn(Slot, Text, Text, i64) -> c_int,
}

/// What `open` puts in the slot, since the extension writes and closes only if something is there.
const IN_USE: *mut c_void = std::ptr::dangling_mut();

thread_local! {
    /// The open session, with its path. Each call takes its own reference, since a warning runs userland code, which
    /// may close it.
    static OPEN: RefCell<Option<(String, Rc<dyn SaveHandler>)>> = const { RefCell::new(None) };
}

/// At module start-up. Does nothing in a PHP without sessions.
pub fn register_save_handler<O: Opener>(name: &str) -> Result<()> {
    let (register, create_id) = (symbol(c"php_session_register_module"), symbol(c"php_session_create_id"));
    if register.is_null() || create_id.is_null() {
        return Ok(());
    }
    let (name, open) = (lasting(name), open::<O>);
    let module =
        Module { name, open, close, read, write, destroy, collect_garbage, create_id, validate_id, update_timestamp };
    // SAFETY: this is the function's signature in php_session.h, and the table is never freed.
    let outcome = unsafe {
        transmute::<*mut c_void, unsafe extern "C" fn(*const Module) -> c_int>(register)(Box::leak(Box::new(module)))
    };
    if outcome == SUCCESS { Ok(()) } else { Err(Error::refused("PHP has no room for another save handler")) }
}

/// After a request. A userland handler that wraps ours and then throws or dies never closes it.
pub fn end_sessions() {
    save_path::forget();
    abandon();
}

fn abandon() {
    OPEN.take().inspect(|(_, handler)| handler.abandon());
}

/// # Safety
/// `id` must be a live string.
unsafe fn with_handler<T>(id: Text, work: impl FnOnce(&dyn SaveHandler, &[u8]) -> Option<T>) -> Option<T> {
    enter(|| {
        let (_, handler) = OPEN.with_borrow(Option::clone)?;
        // SAFETY: as promised. It is copied, since userland code may replace it.
        let id = unsafe { (*id).as_bytes() }.to_vec();
        work(&*handler, &id)
    })?
}

unsafe extern "C" fn open<O: Opener>(slot: Slot, path: *const c_char, _name: *const c_char) -> c_int {
    let open = || {
        // SAFETY: the extension gives a C string, which is copied at once.
        let path = unsafe { CStr::from_ptr(path) }.to_string_lossy().into_owned();
        // `session_reset()` opens again, and must not lose its lock by that.
        if OPEN.with_borrow(|open| open.as_ref().is_none_or(|(known, _)| *known != path)) {
            abandon();
            let handler = O::open(&path)?;
            OPEN.set(Some((path, handler)));
        }
        // A userland handler is called anyway. It may leave the slot as it is, for the next handler to trip over.
        if super::setting("session.save_handler").is_none_or(|name| name != "user") {
            // SAFETY: the extension gives its slot.
            unsafe { *slot = IN_USE };
        }
        Some(())
    };
    status(enter(open).flatten())
}

unsafe extern "C" fn close(slot: Slot) -> c_int {
    // SAFETY: the extension gives its slot.
    unsafe { *slot = null_mut() };
    status(enter(|| OPEN.take().map_or(Some(()), |(_, handler)| handler.close())).flatten())
}

unsafe extern "C" fn read(_slot: Slot, id: Text, result: *mut Text, _lifetime: i64) -> c_int {
    let read = |handler: &dyn SaveHandler, id: &[u8]| {
        let data = handler.read(id)?;
        let text = ManuallyDrop::new(catching_fatal(|| Ok(string(&data))).ok()?);
        // SAFETY: the value is a string, and the extension takes over its reference.
        unsafe { *result = text.value.str_ };
        Some(())
    };
    // SAFETY: the extension gives live strings.
    status(unsafe { with_handler(id, read) })
}

unsafe extern "C" fn write(_slot: Slot, id: Text, data: Text, _lifetime: i64) -> c_int {
    // SAFETY: as above, and the caller owns `data` until this returns.
    status(unsafe { with_handler(id, |handler, id| handler.write(id, (*data).as_bytes())) })
}

unsafe extern "C" fn update_timestamp(_slot: Slot, id: Text, _data: Text, _lifetime: i64) -> c_int {
    // SAFETY: as above.
    status(unsafe { with_handler(id, |handler, id| handler.touch(id)) })
}

unsafe extern "C" fn destroy(_slot: Slot, id: Text) -> c_int {
    // SAFETY: as above.
    status(unsafe { with_handler(id, |handler, id| handler.destroy(id)) })
}

unsafe extern "C" fn validate_id(_slot: Slot, id: Text) -> c_int {
    // SAFETY: as above.
    status(unsafe { with_handler(id, |handler, id| handler.exists(id).then_some(())) })
}

/// The server expires sessions by itself.
unsafe extern "C" fn collect_garbage(_slot: Slot, _lifetime: i64, count: *mut i64) -> i64 {
    // SAFETY: the extension gives a place for the count.
    unsafe { *count = 0 };
    0
}
