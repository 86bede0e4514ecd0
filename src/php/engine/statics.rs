//! Private static properties, which hold a PHP value until the request ends.

use std::ffi::c_int;

use ext_php_rs::types::Zval;

use super::guard::guarded;
use super::{Class, api};
use crate::error::Result;

pub struct StaticProperty {
    pub class: &'static Class,
    pub name: &'static str,
}

impl StaticProperty {
    /// Must run at module start-up, after the class has been registered. The value is null at the start of each
    /// request.
    pub fn declare(&self) {
        let flags = (api::ZEND_ACC_PRIVATE | api::ZEND_ACC_STATIC) as c_int;
        // SAFETY: the class is registered and no request has started. The engine copies the name.
        unsafe {
            api::zend_declare_property_null(self.class.entry.get(), self.name.as_ptr().cast(), self.name.len(), flags)
        };
    }

    pub fn get(&self) -> Result<Zval> {
        // SAFETY: the engine gives null or a pointer to a live value.
        guarded(|| unsafe {
            let value = api::zend_read_static_property(
                self.class.entry.get(),
                self.name.as_ptr().cast(),
                self.name.len(),
                true,
            );
            value.as_ref().map_or_else(Zval::new, |value| value.dereference().shallow_clone())
        })
    }

    pub fn set(&self, mut value: Zval) -> Result<()> {
        // SAFETY: the class is registered, and the engine takes its own copy of the value.
        guarded(|| unsafe {
            api::zend_update_static_property(
                self.class.entry.get(),
                self.name.as_ptr().cast(),
                self.name.len(),
                &raw mut value,
            );
        })
    }
}
