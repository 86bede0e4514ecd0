//! Safe wrappers around the Zend engine, PHP's C API. All `unsafe` code that concerns PHP is in this folder.
//!
//! Every call from PHP into the extension goes through `enter`, and every call back that may allocate or run userland
//! code goes through `catching_fatal` or `guarded`. So a panic never unwinds into C, and the `longjmp` of a fatal error
//! skips only the frames of the guarded work. `guard` has the rules.
//!
//! - `calls`: calls into PHP, exceptions, warnings and the log.
//! - `class`: registers classes from tables, and dispatches their methods.
//! - `frame`: the arguments of a running method, and the Rust state inside our objects.
//! - `globals`: reads PHP's globals.
//! - `guard`: stops fatal errors and panics at the boundary.
//! - `ini`: INI settings and `phpinfo()`.
//! - `interrupt`: stops running PHP code between two statements.
//! - `memory`: allocation costs and `memory_limit`.
//! - `module`: looks for other extensions, and starts a second module.
//! - `save_path`: masks the password in PHP's messages about `session.save_path`.
//! - `session`: registers session save handlers.
//! - `statics`: static properties.
//! - `undeclared`: methods that objects have and their class does not declare.
//! - `unserialize`, `url`: PHP's own unserializer and URL parser.
//! - `values`: builds, reads and casts PHP values.

mod calls;
mod class;
mod frame;
mod globals;
mod guard;
mod ini;
pub mod interrupt;
pub mod memory;
mod module;
pub mod save_path;
mod session;
mod statics;
mod undeclared;
mod unserialize;
mod url;
mod values;

pub use calls::*;
pub use class::{Class, ClassKind, Constant, Declaration, Method, Property, register, set_invoker};
pub use ext_php_rs::types::Zval;
pub use frame::{
    Call, held_value, instantiate, new_object, property, running_object, set_held_value, set_object_state,
    set_property, state_of_object,
};
pub use globals::{is_command_line, is_in_fiber, may_open, parse_query, setting, working_directory};
pub use guard::{catching_fatal, enter, userland_error};
pub use ini::{Setting, configured_with_prefix, print_info, print_settings, register_settings, unregister_settings};
pub use module::{is_extension_loaded, is_in_swoole_coroutine, start_module};
pub use session::{Opener, SaveHandler, end_sessions, register_save_handler};
pub use statics::StaticProperty;
pub use undeclared::{UndeclaredMethods, register_undeclared, unregister_undeclared};
pub use unserialize::unserialize;
pub use url::{Url, parse_url};
pub use values::*;

/// The C API: the declarations of ext-php-rs, and those that it lacks. A misspelt name fails only when the extension
/// is loaded.
mod api {
    use std::ffi::{c_char, c_int, c_void};

    pub use ext_php_rs::ffi::*;

    unsafe extern "C" {
        pub static spl_ce_RuntimeException: *mut zend_class_entry;
        pub static zend_ce_closure: *mut zend_class_entry;
        pub fn _is_numeric_string_ex(
            text: *const c_char,
            length: usize,
            int: *mut i64,
            float: *mut f64,
            allows_errors: bool,
            overflow: *mut c_int,
            has_trailing_data: *mut bool,
        ) -> u8;
        pub fn _zend_handle_numeric_str_ex(key: *const c_char, length: usize, index: *mut u64) -> bool;
        pub fn display_ini_entries(module: *mut zend_module_entry);
        pub fn expand_filepath(path: *const c_char, expanded: *mut c_char) -> *const c_char;
        pub fn object_init_ex(object: *mut zval, class: *mut zend_class_entry) -> c_int;
        pub fn php_check_open_basedir_ex(path: *const c_char, warns: c_int) -> c_int;
        pub fn php_ini_get_configuration_hash() -> *mut HashTable;
        pub fn php_log_err_with_severity(message: *const c_char, severity: c_int);
        pub fn php_var_unserialize(
            value: *mut zval,
            at: *mut *const u8,
            end: *const u8,
            state: *mut *mut c_void,
        ) -> c_int;
        pub fn php_var_unserialize_destroy(state: *mut c_void);
        pub fn php_var_unserialize_get_allowed_classes(state: *mut c_void) -> *mut HashTable;
        pub fn php_var_unserialize_init() -> *mut c_void;
        pub fn php_var_unserialize_set_allowed_classes(state: *mut c_void, classes: *mut HashTable);
        pub fn var_push_dtor(state: *mut *mut c_void, value: *mut zval);
        pub fn var_replace(state: *mut *mut c_void, old: *mut zval, new: *mut zval);
        #[cfg(php82)]
        pub fn zend_add_attribute(
            attributes: *mut *mut HashTable,
            name: *mut zend_string,
            argument_count: u32,
            flags: u32,
            offset: u32,
            line: u32,
        ) -> *mut c_void;
        pub fn zend_clear_exception();
        pub fn zend_declare_property_null(
            class: *mut zend_class_entry,
            name: *const c_char,
            length: usize,
            flags: c_int,
        );
        pub fn zend_declare_typed_property(
            class: *mut zend_class_entry,
            name: *mut zend_string,
            default: *mut zval,
            flags: c_int,
            doc_comment: *mut zend_string,
            php_type: zend_type,
        ) -> *mut zend_property_info;
        pub fn zend_error(level: c_int, format: *const c_char, ...);
        pub fn zend_get_module_version(name: *const c_char) -> *const c_char;
        pub fn zend_get_resource_handle(module: *const c_char) -> c_int;
        pub fn zend_hash_real_init_mixed(table: *mut HashTable);
        pub fn zend_hash_real_init_packed(table: *mut HashTable);
        pub fn zend_ini_string(name: *const c_char, length: usize, original: c_int) -> *const c_char;
        pub fn zend_is_graceful_exit(exception: *const zend_object) -> bool;
        pub fn zend_is_unwind_exit(exception: *const zend_object) -> bool;
        pub fn zend_memory_usage(real: bool) -> usize;
        pub fn zend_mm_gc(heap: *mut c_void) -> usize;
        pub fn zend_mm_get_heap() -> *mut c_void;
        pub fn zend_parse_arg_bool_weak(argument: *mut zval, out: *mut bool, number: u32) -> bool;
        pub fn zend_parse_arg_double_weak(argument: *mut zval, out: *mut f64, number: u32) -> bool;
        pub fn zend_parse_arg_long_weak(argument: *mut zval, out: *mut i64, number: u32) -> bool;
        pub fn zend_parse_arg_str_weak(argument: *mut zval, out: *mut *mut zend_string, number: u32) -> bool;
        pub fn zend_read_static_property(
            class: *mut zend_class_entry,
            name: *const c_char,
            length: usize,
            silent: bool,
        ) -> *mut zval;
        pub fn zend_set_memory_limit(limit: usize) -> c_int;
        pub fn zend_startup_module(module: *mut zend_module_entry) -> c_int;
        pub fn zend_std_get_gc(object: *mut zend_object, table: *mut *mut zval, count: *mut c_int) -> *mut HashTable;
        pub fn zend_std_get_method(
            object: *mut *mut zend_object,
            name: *mut zend_string,
            key: *const zval,
        ) -> *mut zend_function;
        pub fn zend_std_get_static_method(
            class: *mut zend_class_entry,
            name: *mut zend_string,
            key: *const zval,
        ) -> *mut zend_function;
        pub fn zend_throw_graceful_exit();
        pub fn zend_timeout() -> !;
        pub fn zend_try_assign_typed_ref_zval(reference: *mut zend_reference, value: *mut zval) -> c_int;
        pub fn zend_unregister_ini_entries(module_number: c_int);
        pub fn zend_update_property(
            scope: *mut zend_class_entry,
            object: *mut zend_object,
            name: *const c_char,
            length: usize,
            value: *mut zval,
        );
        pub fn zend_update_static_property(
            class: *mut zend_class_entry,
            name: *const c_char,
            length: usize,
            value: *mut zval,
        ) -> c_int;
        pub fn zend_zval_type_name(value: *const zval) -> *const c_char;
        pub fn zval_get_string_func(value: *mut zval) -> *mut zend_string;
    }
}

const SUCCESS: std::ffi::c_int = 0;
const FAILURE: std::ffi::c_int = -1;

/// Returns the status code that a hook returns to the engine: success for `Some`, failure for `None`.
pub fn status(done: Option<()>) -> std::ffi::c_int {
    if done.is_some() { SUCCESS } else { FAILURE }
}

/// Returns the address of an exported symbol, or null if no loaded library has the symbol.
fn symbol(name: &std::ffi::CStr) -> *mut std::ffi::c_void {
    // SAFETY: `dlsym` takes a C string, and only searches the loaded libraries.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// Returns a C string that is never freed. The engine's tables point at their names for the life of the process.
fn leak_c_string(text: &str) -> *const std::ffi::c_char {
    std::ffi::CString::new(text).unwrap_or_default().into_raw()
}
