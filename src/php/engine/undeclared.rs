//! Methods that a class's objects have, but that the class does not declare.
//!
//! Reflection does not list such a method, and a subclass may declare one of that name with any signature. The engine
//! finds it through two hooks, after it has found no declared method and no `__call`.
//!
//! The functions are registered as the methods of a second class, the *holder*, because the engine prepares only the
//! functions of registered classes for observers such as profilers. Their scope is then changed to the owner, so that
//! messages and stack traces name that class.

use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use ext_php_rs::types::Zval;

use super::{Class, api, globals, register};

pub struct UndeclaredMethods {
    pub owner: &'static Class,
    pub holder: &'static Class,
}

static REGISTERED: OnceLock<&'static [UndeclaredMethods]> = OnceLock::new();

/// Registers the holders, and gives their methods to the owners. Must run at module start-up, after the owners have
/// been registered.
pub fn register_undeclared(all: &'static [UndeclaredMethods]) {
    for methods in REGISTERED.get_or_init(|| all).iter() {
        register(&[methods.holder]);
        // SAFETY: both classes are registered, and no request has started.
        unsafe {
            (*methods.owner.entry.get()).get_static_method = Some(get_parent_method);
            set_scope(methods.holder, methods.owner);
        }
    }
}

/// Gives the methods back to their holders at shutdown, since the engine frees only a class's own functions in full.
pub fn unregister_undeclared() {
    for methods in registered() {
        // SAFETY: the engine destroys a module's classes only after the module's shutdown, and no request is running.
        unsafe { set_scope(methods.holder, methods.holder) };
        methods.holder.entry.forget();
    }
}

fn registered() -> impl Iterator<Item = &'static UndeclaredMethods> {
    REGISTERED.get().copied().into_iter().flatten().filter(|methods| !methods.holder.entry.get().is_null())
}

/// # Safety
/// Both classes must be registered, and no request may be running.
unsafe fn set_scope(holder: &Class, scope: &Class) {
    // SAFETY: a class's function table holds pointers to its functions.
    unsafe {
        for entry in (*holder.entry.get()).function_table.values() {
            (*entry.value.func).common.scope = scope.entry.get();
        }
    }
}

/// The object handler that finds the method of `$object->name()`.
pub(super) unsafe extern "C" fn get_method(
    object: *mut *mut api::zend_object,
    name: *mut api::zend_string,
    key: *const Zval,
) -> *mut api::zend_function {
    // SAFETY: the engine gives a live object and a live name.
    unsafe { or_undeclared(api::zend_std_get_method(object, name, key), (**object).ce, name) }
}

/// The class hook that finds the method of `parent::name()`.
unsafe extern "C" fn get_parent_method(
    class: *mut api::zend_class_entry,
    name: *mut api::zend_string,
) -> *mut api::zend_function {
    // SAFETY: the engine gives a linked class and a live name.
    unsafe { or_undeclared(api::zend_std_get_static_method(class, name, null()), class, name) }
}

/// Returns `declared`, or if that is null, the undeclared method `name` of `class` or of an ancestor, or else null.
///
/// # Safety
/// `class` must be a linked class, and `name` a live string.
unsafe fn or_undeclared(
    declared: *mut api::zend_function,
    class: *mut api::zend_class_entry,
    name: *mut api::zend_string,
) -> *mut api::zend_function {
    // The engine has thrown if it found a method that the caller may not use.
    if !declared.is_null() || !globals::pending_exception().is_null() {
        return declared;
    }
    // SAFETY: a linked class has its ancestors, and a holder's function table is not written after start-up.
    unsafe {
        let is_owner = |methods: &&UndeclaredMethods| {
            let owner = methods.owner.entry.get();
            class == owner || api::instanceof_function_slow(class, owner)
        };
        let Some(methods) = registered().find(is_owner) else { return null_mut() };
        let name = (*name).as_bytes();
        let table = &raw const (*methods.holder.entry.get()).function_table;
        api::zend_hash_str_find_ptr_lc(table, name.as_ptr().cast(), name.len()).cast()
    }
}
