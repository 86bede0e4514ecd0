//! Save handlers for PHP's session extension. Its symbols are looked up at run time, since a PHP may lack it.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{ManuallyDrop, transmute};
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::atomic::{AtomicPtr, Ordering};

use ext_php_rs::types::ZendStr;

use super::{api, catching_fatal, enter, lasting, string};
use crate::error::{Error, Result};

const SUCCESS: c_int = 0;
const FAILURE: c_int = -1;
const HIDDEN_PATH: &str = "***";

/// An open session. `None` is a failure, which the handler has reported itself.
pub trait SaveHandler {
    fn read(&self, id: &[u8]) -> Option<Vec<u8>>;
    fn write(&self, id: &[u8], data: &[u8]) -> Option<()>;
    fn touch(&self, id: &[u8]) -> Option<()>;
    fn destroy(&self, id: &[u8]) -> Option<()>;
    fn exists(&self, id: &[u8]) -> bool;
    fn close(&self) -> Option<()>;
}

pub trait Opener {
    fn open(save_path: &str) -> Option<Rc<dyn SaveHandler>>;
}

/// The extension keeps one pointer for its handler. It is null, or a box that `open` made. Each call takes its own
/// reference to what is in it, since a warning runs userland code, which may close the session.
type Slot = *mut *mut Rc<dyn SaveHandler>;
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

static HIDDEN_TEXT: AtomicPtr<api::zend_string> = AtomicPtr::new(null_mut());

thread_local! {
    /// While the path is hidden: the extension's field, what it held, and what it was given.
    static HIDDEN: Cell<Option<[*mut c_void; 3]>> = const { Cell::new(None) };
}

fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: it takes a C string, and only searches the loaded libraries.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// At module start-up. Does nothing in a PHP without sessions.
pub fn register_save_handler<O: Opener>(name: &str) -> Result<()> {
    let (register, create_id) = (symbol(c"php_session_register_module"), symbol(c"php_session_create_id"));
    if register.is_null() || create_id.is_null() {
        return Ok(());
    }
    HIDDEN_TEXT.store(ZendStr::new_interned(HIDDEN_PATH, true).into_raw(), Ordering::Relaxed);
    let (name, open) = (lasting(name), open::<O>);
    let module =
        Module { name, open, close, read, write, destroy, collect_garbage, create_id, validate_id, update_timestamp };
    // SAFETY: this is the function's signature in php_session.h, and the table is never freed.
    let status = unsafe {
        transmute::<*mut c_void, unsafe extern "C" fn(*const Module) -> c_int>(register)(Box::leak(Box::new(module)))
    };
    if status == SUCCESS { Ok(()) } else { Err(Error::refused("PHP has no room for another save handler")) }
}

/// PHP quotes `session.save_path` in the warning that follows a handler's failure. This gives it `***` to quote, until
/// the request ends or the path is set again. The setting itself stays as it is.
pub fn hide_save_path() {
    let (field, hidden) = (symbol(c"ps_globals").cast::<*mut c_void>(), HIDDEN_TEXT.load(Ordering::Relaxed));
    if field.is_null() || hidden.is_null() {
        return;
    }
    // SAFETY: the extension's globals start with the path, which they only borrow: as text, or since PHP 8.5 as a
    // string. It is given a lasting value of that kind.
    unsafe {
        let given = if cfg!(php85) { hidden.cast() } else { (&raw mut (*hidden).val).cast() };
        if *field != given {
            HIDDEN.set(Some([field.cast(), field.replace(given), given]));
        }
    }
}

/// After a request.
pub fn show_save_path() {
    let Some([field, before, given]) = HIDDEN.take() else { return };
    let field = field.cast::<*mut c_void>();
    // SAFETY: any change of the setting overwrites the field. So if it is still ours, its old value is still alive.
    unsafe {
        if *field == given {
            *field = before;
        }
    }
}

/// # Safety
/// `slot` must be the extension's, and `id` a live string.
unsafe fn with_handler<T>(slot: Slot, id: Text, work: impl FnOnce(&dyn SaveHandler, &[u8]) -> Option<T>) -> Option<T> {
    enter(|| {
        // SAFETY: as promised. The id is copied, since userland code may replace it.
        let (handler, id) = unsafe { ((*slot).as_ref().map(Rc::clone)?, (*id).as_bytes().to_vec()) };
        work(&*handler, &id)
    })?
}

fn status(done: Option<()>) -> c_int {
    if done.is_some() { SUCCESS } else { FAILURE }
}

unsafe extern "C" fn open<O: Opener>(slot: Slot, path: *const c_char, _name: *const c_char) -> c_int {
    // SAFETY: the extension gives its slot and a C string, which is copied at once.
    let open = || unsafe {
        // `session_reset()` opens again, and must not lose its lock by that.
        if (*slot).is_null() {
            let path = CStr::from_ptr(path).to_string_lossy().into_owned();
            let path = if path == HIDDEN_PATH { super::setting("session.save_path").unwrap_or_default() } else { path };
            let handler = O::open(&path)?;
            *slot = Box::into_raw(Box::new(handler));
        }
        Some(())
    };
    status(enter(open).flatten())
}

unsafe extern "C" fn close(slot: Slot) -> c_int {
    // SAFETY: the box leaves the slot before it is used, so it is freed once.
    let take =
        || unsafe { Some(slot.replace(null_mut())).filter(|handler| !handler.is_null()).map(|own| Box::from_raw(own)) };
    status(enter(|| take().map_or(Some(()), |handler| handler.close())).flatten())
}

unsafe extern "C" fn read(slot: Slot, id: Text, result: *mut Text, _lifetime: i64) -> c_int {
    let read = |handler: &dyn SaveHandler, id: &[u8]| {
        let data = handler.read(id)?;
        let text = ManuallyDrop::new(catching_fatal(|| Ok(string(&data))).ok()?);
        // SAFETY: the value is a string, and the extension takes over its reference.
        unsafe { *result = text.value.str_ };
        Some(())
    };
    // SAFETY: the extension gives its slot and live strings.
    status(unsafe { with_handler(slot, id, read) })
}

unsafe extern "C" fn write(slot: Slot, id: Text, data: Text, _lifetime: i64) -> c_int {
    // SAFETY: as above, and the caller owns `data` until this returns.
    status(unsafe { with_handler(slot, id, |handler, id| handler.write(id, (*data).as_bytes())) })
}

unsafe extern "C" fn update_timestamp(slot: Slot, id: Text, _data: Text, _lifetime: i64) -> c_int {
    // SAFETY: as above.
    status(unsafe { with_handler(slot, id, |handler, id| handler.touch(id)) })
}

unsafe extern "C" fn destroy(slot: Slot, id: Text) -> c_int {
    // SAFETY: as above.
    status(unsafe { with_handler(slot, id, |handler, id| handler.destroy(id)) })
}

unsafe extern "C" fn validate_id(slot: Slot, id: Text) -> c_int {
    // SAFETY: as above.
    status(unsafe { with_handler(slot, id, |handler, id| handler.exists(id).then_some(())) })
}

/// The server expires sessions by itself.
unsafe extern "C" fn collect_garbage(_slot: Slot, _lifetime: i64, count: *mut i64) -> i64 {
    // SAFETY: the extension gives a place for the count.
    unsafe { *count = 0 };
    0
}
