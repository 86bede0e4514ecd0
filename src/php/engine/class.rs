//! Registers classes from plain tables, and dispatches the calls of all their methods through one function.

use std::any::Any;
use std::ffi::c_int;
use std::ptr::{self, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use ext_php_rs::types::{ZendStr, Zval};

use super::frame::{Call, create_object};
use super::guard::catching_panic;
use super::{api, enter, leak_c_string};
use crate::command::param::{self, Types};
use crate::command::{Command, Param};
use crate::error::{Error, Result};

/// One PHP method: its signature, its text in the stubs, and the function that runs it.
#[derive(Clone, Copy)]
pub struct Method {
    pub name: &'static str,
    pub params: &'static [Param],
    /// The return type, for the stubs. It is declared to PHP only for phpredis's methods and for iterators, since
    /// every subclass must repeat a declared type.
    pub returns: &'static str,
    pub doc: &'static str,
    pub run: fn(&Call<'_>) -> Result<Zval>,
    /// The method's row in the command table, if it has a row.
    pub command: Option<&'static Command>,
    /// A fast path that is tried before `run`. If it returns true, the call is done and returns `$this`. It must not
    /// use PHP's allocator, since it runs with no guard against fatal errors.
    pub shortcut: Option<fn(&Call<'_>) -> bool>,
    /// Set for a method of one of phpredis's classes.
    pub as_phpredis: Option<&'static Declaration>,
    /// Whether `run` takes other numbers of arguments than `params` says, and so checks the number itself.
    pub checks_own_count: bool,
    pub is_static: bool,
    pub is_private: bool,
}

/// The signature that a method of phpredis declares to PHP. It may differ from what the method really accepts.
pub struct Declaration {
    pub params: Vec<Param>,
    pub is_deprecated: bool,
    /// Extra data for the method's `run`, such as its quirk.
    pub details: Option<&'static dyn Any>,
}

impl Method {
    pub const fn new(
        name: &'static str,
        params: &'static [Param],
        returns: &'static str,
        doc: &'static str,
        run: fn(&Call<'_>) -> Result<Zval>,
    ) -> Self {
        Self {
            name,
            params,
            returns,
            doc,
            run,
            command: None,
            shortcut: None,
            as_phpredis: None,
            checks_own_count: false,
            is_static: false,
            is_private: false,
        }
    }

    pub fn declared_params(&self) -> &'static [Param] {
        self.as_phpredis.map_or(self.params, |declaration| &declaration.params)
    }

    /// Makes the method static.
    pub const fn on_class(self) -> Self {
        Self { is_static: true, ..self }
    }
}

#[derive(Clone, Copy)]
pub enum Constant {
    Int(i64),
    Word(&'static str),
}

pub struct Property {
    pub name: &'static str,
    pub php_type: &'static str,
    pub doc: &'static str,
    /// If false, the property is private and starts as null.
    pub is_public_readonly: bool,
}

#[derive(Clone, Copy)]
pub enum ClassKind {
    /// Users may extend it.
    Open,
    /// Like `Open`, and `serialize()` returns an empty object, as phpredis's classes allow.
    Serializable,
    Final,
    Iterator,
    Interface,
    /// An exception class with this parent. `None` stands for `RuntimeException`.
    Exception(Option<&'static Class>),
}

pub struct Class {
    pub name: &'static str,
    pub doc: &'static str,
    pub kind: ClassKind,
    pub methods: fn() -> Vec<Method>,
    pub constants: fn() -> Vec<(&'static str, Constant)>,
    pub interface: Option<&'static Class>,
    pub properties: &'static [Property],
    pub entry: ClassPointer,
}

impl Class {
    pub const fn new(name: &'static str, kind: ClassKind, doc: &'static str, methods: fn() -> Vec<Method>) -> Self {
        Self {
            name,
            doc,
            kind,
            methods,
            constants: Vec::new,
            interface: None,
            properties: &[],
            entry: ClassPointer::unregistered(),
        }
    }
}

/// Points at the engine's entry for a class. Null until the class is registered.
pub struct ClassPointer(AtomicPtr<api::zend_class_entry>);

impl ClassPointer {
    pub const fn unregistered() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    pub(super) fn get(&self) -> *mut api::zend_class_entry {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn forget(&self) {
        self.0.store(null_mut(), Ordering::Relaxed);
    }
}

/// Runs a call and returns its result, or throws. The second argument is set if the method has panicked.
type Invoker = fn(&mut Call<'_>, Option<Error>) -> Zval;

static INVOKER: OnceLock<Invoker> = OnceLock::new();

/// The engine keeps a few `reserved` pointers in every function, and copies them with the function into subclasses and
/// closures. This is the index of our pointer, which points at the function's `Method`.
///
/// Each start-up of the module sets the index again, since musl keeps the library loaded when Apache reloads PHP.
static RESERVED_INDEX: AtomicUsize = AtomicUsize::new(0);

/// Runs a method. This is the C handler of every method. It owns nothing that needs dropping, as `enter` requires.
unsafe extern "C" fn dispatch(frame: *mut api::zend_execute_data, result: *mut Zval) {
    let Some(&invoke) = INVOKER.get() else { return };
    let reserved_index = RESERVED_INDEX.load(Ordering::Relaxed);
    // SAFETY: only `register` makes functions with this handler, and it points their reserved pointer at a `Method`
    // that is never freed.
    let method = unsafe { &*(*(*frame).func).internal_function.reserved[reserved_index].cast::<Method>() };
    let mut call = Call::new(frame, method);
    let take_shortcut = || call.method.shortcut.is_some_and(|shortcut| shortcut(&call));
    // SAFETY: `result` points at a live value that holds null, which needs no drop.
    let set_result = |value: Zval| unsafe { result.write(value) };
    let done = match catching_panic(take_shortcut) {
        Some(true) => {
            set_result(call.this());
            return;
        }
        Some(false) => enter(|| set_result(invoke(&mut call, None))),
        None => None,
    };
    if done.is_none() {
        enter(|| {
            set_result(invoke(&mut call, Some(Error::refused("redis_shard met an internal error; please report it"))))
        });
    }
}

/// Sets the function that runs every method. Must be called before any class is registered.
pub fn set_invoker(invoke: Invoker) -> Result<()> {
    // SAFETY: the function takes a C string, and this runs at module start-up.
    let resource_handle = unsafe { api::zend_get_resource_handle(c"redis_shard".as_ptr()) };
    let reserved_index = usize::try_from(resource_handle)
        .map_err(|_| Error::refused("other extensions have taken all of PHP's resource handles"))?;
    RESERVED_INDEX.store(reserved_index, Ordering::Relaxed);
    INVOKER.get_or_init(|| invoke);
    Ok(())
}

/// Registers classes at module start-up. Parents and interfaces must come before their children.
pub fn register(classes: &[&'static Class]) {
    let reserved_index = RESERVED_INDEX.load(Ordering::Relaxed);
    for class in classes {
        let methods: &'static [Method] = (class.methods)().leak();
        let mut functions: Vec<_> = methods.iter().map(|method| function_entry(method, class.kind)).collect();
        // SAFETY: all zeros is the entry that ends the table.
        functions.push(unsafe { std::mem::zeroed() });
        class.entry.0.store(register_class(class, functions.leak()), Ordering::Relaxed);
        for method in methods {
            // SAFETY: the class was just registered with this method, and nothing else refers to its function yet.
            let function = unsafe {
                let table = &raw const (*class.entry.get()).function_table;
                let found = api::zend_hash_str_find_ptr_lc(table, method.name.as_ptr().cast(), method.name.len());
                &mut (*found.cast::<api::zend_function>()).internal_function
            };
            function.reserved[reserved_index] = ptr::from_ref(method).cast_mut().cast();
            #[cfg(php82)]
            mark_secrets(function, method);
        }
    }
}

/// Adds `#[SensitiveParameter]` to the secret parameters, for the stack traces that PHP takes before
/// `Call::hide_secrets` has run.
#[cfg(php82)]
fn mark_secrets(function: &mut api::zend_internal_function, method: &Method) {
    const PERSISTENT: u32 = 1;
    for (number, _) in (1..).zip(method.declared_params()).filter(|(_, param)| param.is_secret) {
        // SAFETY: this runs at module start-up, and the name is never freed.
        unsafe {
            api::zend_add_attribute(
                &raw mut function.attributes,
                interned("SensitiveParameter"),
                0,
                PERSISTENT,
                number,
                0,
            )
        };
    }
}

fn interned(name: &str) -> *mut api::zend_string {
    ZendStr::new_interned(name, true).into_raw()
}

fn register_class(class: &Class, functions: &'static [api::zend_function_entry]) -> *mut api::zend_class_entry {
    const READONLY: u32 = 1 << 7;
    // SAFETY: this runs at module start-up and follows the engine's own INIT_CLASS_ENTRY: a zeroed entry with a
    // name and a function table. Parents are registered already, and names and tables are never freed.
    unsafe {
        let mut draft: api::zend_class_entry = std::mem::zeroed();
        draft.name = interned(class.name);
        draft.info.internal.builtin_functions = functions.as_ptr();
        let parent = match class.kind {
            ClassKind::Exception(parent) => parent.map_or(api::spl_ce_RuntimeException, |parent| parent.entry.get()),
            _ => null_mut(),
        };
        if matches!(class.kind, ClassKind::Interface) {
            return api::zend_register_internal_interface(&raw mut draft);
        }
        let entry = api::zend_register_internal_class_ex(&raw mut draft, parent);
        if parent.is_null() {
            (*entry).__bindgen_anon_2.create_object = Some(create_object);
        }
        if matches!(class.kind, ClassKind::Open | ClassKind::Final | ClassKind::Iterator) {
            (*entry).ce_flags |= api::ZEND_ACC_NOT_SERIALIZABLE;
        }
        if matches!(class.kind, ClassKind::Final | ClassKind::Iterator) {
            (*entry).ce_flags |= api::ZEND_ACC_FINAL;
        }
        if matches!(class.kind, ClassKind::Iterator) {
            api::zend_do_implement_interface(entry, api::zend_ce_iterator);
        }
        if let Some(interface) = class.interface {
            api::zend_do_implement_interface(entry, interface.entry.get());
        }
        for (name, constant) in (class.constants)() {
            let mut value = Zval::new();
            match constant {
                Constant::Int(number) => value.set_long(number),
                Constant::Word(word) => value.set_zend_string(ZendStr::new_interned(word, true)),
            }
            api::zend_declare_class_constant_ex(
                entry,
                interned(name),
                &raw mut value,
                api::ZEND_ACC_PUBLIC as c_int,
                null_mut(),
            );
        }
        for property in class.properties {
            let mut default = Zval::new();
            let mut flags = api::ZEND_ACC_PRIVATE;
            if property.is_public_readonly {
                default.u1.type_info = api::IS_UNDEF;
                flags = api::ZEND_ACC_PUBLIC | READONLY;
            }
            let php_type = zend_type(type_mask(Types::named(property.php_type)));
            api::zend_declare_typed_property(
                entry,
                interned(property.name),
                &raw mut default,
                flags as c_int,
                null_mut(),
                php_type,
            );
        }
        entry
    }
}

fn function_entry(method: &Method, kind: ClassKind) -> api::zend_function_entry {
    let info = |name, type_, default: Option<&str>| api::zend_internal_arg_info {
        name,
        type_,
        default_value: default.map_or(ptr::null(), leak_c_string),
    };
    let params = method.declared_params();
    let required = params.iter().filter(|param| param.is_required()).count();
    // PHP's `Iterator` interface insists on return types.
    let declares_return = matches!(kind, ClassKind::Iterator) || method.as_phpredis.is_some();
    let returns = return_type(if declares_return { method.returns } else { "" });
    // The first entry describes the result, and has the number of required arguments instead of a name.
    let mut infos = vec![info(ptr::without_provenance(required), returns, None)];
    for param in params {
        let by_reference = u32::from(matches!(param.kind, param::ParamKind::Cursor)) << api::_ZEND_SEND_MODE_SHIFT;
        let variadic = if param.is_variadic { api::_ZEND_IS_VARIADIC_BIT } else { 0 };
        infos.push(info(
            leak_c_string(param.name),
            zend_type(type_mask(param.types) | by_reference | variadic),
            param.default,
        ));
    }
    // SAFETY: all zeros is a valid entry; later PHP versions have more fields, which stay null.
    let mut entry: api::zend_function_entry = unsafe { std::mem::zeroed() };
    let visibility = if method.is_private { api::ZEND_ACC_PRIVATE } else { api::ZEND_ACC_PUBLIC };
    entry.flags = (visibility | if method.is_static { api::ZEND_ACC_STATIC } else { 0 }) as _;
    if method.as_phpredis.is_some_and(|declaration| declaration.is_deprecated) {
        entry.flags |= api::ZEND_ACC_DEPRECATED;
    }
    entry.fname = leak_c_string(method.name);
    if matches!(kind, ClassKind::Interface) {
        entry.flags |= api::ZEND_ACC_ABSTRACT;
    } else {
        entry.handler = Some(dispatch);
    }
    entry.arg_info = infos.leak().as_ptr();
    entry.num_args = params.len() as u32;
    entry
}

/// Returns the engine's form of a return type such as `Redis|int|false`. Only the first alternative may name a class.
fn return_type(declaration: &str) -> api::zend_type {
    #[cfg(php83)]
    const HAS_NAME: u32 = api::_ZEND_TYPE_LITERAL_NAME_BIT;
    #[cfg(not(php83))]
    const HAS_NAME: u32 = api::_ZEND_TYPE_NAME_BIT;
    let mask = type_mask(Types::named(declaration));
    match declaration.split('|').next().filter(|name| name.starts_with(char::is_uppercase)) {
        Some(class) => api::zend_type { ptr: leak_c_string(class).cast_mut().cast(), type_mask: mask | HAS_NAME },
        None => zend_type(mask),
    }
}

fn zend_type(type_mask: u32) -> api::zend_type {
    api::zend_type { ptr: null_mut(), type_mask }
}

fn type_mask(types: Types) -> u32 {
    let bits = [
        (Types::NULL, 1 << api::IS_NULL),
        (Types::BOOL, api::MAY_BE_BOOL),
        (Types::FALSE, 1 << api::IS_FALSE),
        (Types::INT, 1 << api::IS_LONG),
        (Types::FLOAT, 1 << api::IS_DOUBLE),
        (Types::STRING, 1 << api::IS_STRING),
        (Types::ARRAY, 1 << api::IS_ARRAY),
        (Types::CALLABLE, 1 << api::IS_CALLABLE),
        (Types::VOID, 1 << api::IS_VOID),
    ];
    let named = bits.iter().filter(|(one, _)| types.overlap(*one)).fold(0, |mask, (_, bit)| mask | bit);
    if types == Types::MIXED { api::MAY_BE_ANY } else { named }
}
