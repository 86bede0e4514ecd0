//! INI settings that are checked when they are set, and the table of `phpinfo()`.

use std::ffi::{CString, c_int, c_void};

use ext_php_rs::types::Zval;
use ext_php_rs::zend::ModuleEntry;

use super::{api, enter, leak_c_string};
use crate::error::Result;
use crate::value::Value;

pub struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    /// Checks a new value and puts it into effect. An `Err` rejects the value.
    pub apply: fn(&Value<'_>) -> Result<()>,
    /// If true, `ini_set()` cannot change the setting.
    pub is_read_at_start: bool,
}

impl Setting {
    pub const fn new(name: &'static str, default: &'static str, apply: fn(&Value<'_>) -> Result<()>) -> Self {
        Self { name, default, apply, is_read_at_start: false }
    }

    /// Returns a setting that accepts any value. Its users look it up with `setting()` when they need it.
    pub const fn unchecked(name: &'static str, default: &'static str) -> Self {
        Self::new(name, default, |_| Ok(()))
    }

    pub const fn read_at_start(self) -> Self {
        Self { is_read_at_start: true, ..self }
    }
}

unsafe extern "C" fn on_modify(
    _entry: *mut api::zend_ini_entry,
    value: *mut api::zend_string,
    setting: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    _stage: c_int,
) -> c_int {
    // SAFETY: `register_settings` stored a static `Setting` as this argument, and the value is null or a live string.
    let (setting, value) = unsafe { (&*setting.cast::<Setting>(), value.as_ref()) };
    let value = value.map_or(&[][..], |value| value.as_bytes());
    // This goes to the log, because a real warning could run the user's error handler in the middle of the change.
    let log_rejection = |error| super::log_error(&format!("PHP Warning:  {} {error}", setting.name));
    match enter(|| (setting.apply)(&value.into()).map_err(log_rejection)) {
        Some(Ok(())) => 0,
        _ => -1,
    }
}

pub fn register_settings(settings: &'static [Setting], module_number: c_int) {
    let definition = |setting: &'static Setting| api::zend_ini_entry_def {
        name: leak_c_string(setting.name),
        name_length: setting.name.len() as u16,
        value: leak_c_string(setting.default),
        value_length: setting.default.len() as u32,
        on_modify: Some(on_modify),
        mh_arg1: std::ptr::from_ref(setting).cast_mut().cast(),
        modifiable: if setting.is_read_at_start { api::PHP_INI_SYSTEM } else { api::PHP_INI_ALL } as u8,
        ..api::zend_ini_entry_def::end()
    };
    let table: Vec<_> = settings.iter().map(definition).chain([api::zend_ini_entry_def::end()]).collect();
    api::zend_ini_entry_def::register(table.leak(), module_number);
}

/// Returns the entries of php.ini and of `-d` whose names start with `prefix`, without that prefix and sorted by name.
/// They need not be registered settings. `convert` gets a string, or an array of strings.
pub fn configured_with_prefix<T>(prefix: &str, convert: fn(&Zval) -> T) -> Vec<(String, T)> {
    // SAFETY: PHP builds the table before any module starts, and keeps it until all have shut down.
    let table = unsafe { &*api::php_ini_get_configuration_hash() };
    let mut found = Vec::new();
    for (name, value) in super::entries(table) {
        if let Some(rest) = super::bytes_of(&name).and_then(|name| name.strip_prefix(prefix.as_bytes())) {
            found.push((String::from_utf8_lossy(rest).into_owned(), convert(value)));
        }
    }
    found.sort_by(|(one, _), (other, _)| one.cmp(other));
    found
}

pub fn unregister_settings(module_number: c_int) {
    // SAFETY: the function only removes this module's entries from the engine's table.
    unsafe { api::zend_unregister_ini_entries(module_number) }
}

pub fn print_info(rows: &[(String, String)]) {
    let c_string = |text: &String| CString::new(text.as_str()).unwrap_or_default();
    // SAFETY: each row is two C strings, as its count says.
    unsafe {
        api::php_info_print_table_start();
        for (name, value) in rows {
            api::php_info_print_table_row(2, c_string(name).as_ptr(), c_string(value).as_ptr());
        }
        api::php_info_print_table_end();
    }
}

pub fn print_settings(module: *mut ModuleEntry) {
    // SAFETY: the module is the one that the engine asked about.
    unsafe { api::display_ini_entries(module) }
}
