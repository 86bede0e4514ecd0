//! A running method's arguments and object, and the Rust state inside our objects.

use std::any::{Any, TypeId};
use std::cell::{Ref, RefCell};
use std::marker::PhantomData;
use std::mem::offset_of;
use std::rc::Rc;
use std::sync::OnceLock;

use ext_php_rs::types::Zval;

use super::guard::guarded;
use super::interrupt::FrameId;
use super::{Class, Method, api, catching_fatal, enter, string};
use crate::error::{Error, ErrorKind, Result};

/// The Rust state of an object, or `None` before its constructor has run. The state must hold no PHP value, since the
/// cycle collector could not see that value. PHP values go in `Object::held`.
type ObjectState = RefCell<Option<StoredState>>;

struct StoredState {
    /// The type of `value`. Asking `value` itself is a virtual call, whose cost is measurable in a pipeline.
    type_id: TypeId,
    value: Rc<dyn Any>,
}

fn shared_value(state: &ObjectState) -> Option<Rc<dyn Any>> {
    state.borrow().as_ref().map(|stored| Rc::clone(&stored.value))
}

/// The memory layout of an object of our classes, other than an exception.
#[repr(C)]
struct Object {
    state: ObjectState,
    /// A PHP value that belongs to the state. Unlike a property, it is not dumped or serialized.
    held: Zval,
    /// Last, because the declared properties follow it.
    std: api::zend_object,
}

struct ObjectHandlers(api::zend_object_handlers);

// SAFETY: the table is never written after it is built.
unsafe impl Sync for ObjectHandlers {}
// SAFETY: the table holds only an offset and function pointers, which any thread may use.
unsafe impl Send for ObjectHandlers {}

static HANDLERS: OnceLock<ObjectHandlers> = OnceLock::new();

pub(super) unsafe extern "C" fn create_object(class: *mut api::zend_class_entry) -> *mut api::zend_object {
    // SAFETY: the engine gives a valid class. The allocation has room for `Object` and the class's properties,
    // and each field is initialised before the engine sees the object.
    unsafe {
        let handlers = HANDLERS.get_or_init(|| {
            let offset = offset_of!(Object, std) as _;
            ObjectHandlers(api::zend_object_handlers {
                offset,
                free_obj: Some(free_object),
                clone_obj: None,
                get_gc: Some(get_gc),
                get_method: Some(super::undeclared::get_method),
                compare: Some(compare),
                ..api::std_object_handlers
            })
        });
        let object = api::ext_php_rs_zend_object_alloc(size_of::<Object>(), class).cast::<Object>();
        (&raw mut (*object).state).write(ObjectState::default());
        (&raw mut (*object).held).write(Zval::new());
        let std = &raw mut (*object).std;
        api::zend_object_std_init(std, class);
        api::object_properties_init(std, class);
        (*std).handlers = &raw const handlers.0;
        std
    }
}

unsafe extern "C" fn free_object(object: *mut api::zend_object) {
    // SAFETY: the engine calls this once, for an object that `create_object` made.
    unsafe {
        enter(|| drop(state_of(object).map(RefCell::take)));
        drop(held_pointer(object).replace(Zval::new()));
        api::zend_object_std_dtor(object);
    }
}

/// Shows the cycle collector the object's properties and its held value.
unsafe extern "C" fn get_gc(
    object: *mut api::zend_object,
    table: *mut *mut Zval,
    count: *mut std::ffi::c_int,
) -> *mut api::HashTable {
    // SAFETY: the engine gives an object that `create_object` made, and out-pointers for a list of values. The
    // properties are returned as the result, so the list is free for the held value.
    unsafe {
        if (*held_pointer(object)).is_null() {
            return api::zend_std_get_gc(object, table, count);
        }
        *table = held_pointer(object);
        *count = 1;
        api::zend_std_get_properties(object)
    }
}

/// # Safety
/// `create_object` must have made `object`.
unsafe fn held_pointer(object: *mut api::zend_object) -> *mut Zval {
    // SAFETY: such an object is the last field of an `Object`.
    unsafe { &raw mut (*object.byte_sub(offset_of!(Object, std)).cast::<Object>()).held }
}

/// Objects are equal if they share their state, as two nodes for one shard do.
unsafe extern "C" fn compare(one: *mut Zval, other: *mut Zval) -> std::ffi::c_int {
    // SAFETY: the engine gives two live values, which keep their objects alive.
    unsafe {
        let state_of_value = |value: *mut Zval| state_of(raw_object(&*value)).and_then(shared_value);
        match (state_of_value(one), state_of_value(other)) {
            (Some(one), Some(other)) => (!Rc::ptr_eq(&one, &other)).into(),
            _ => api::zend_std_compare_objects(one, other),
        }
    }
}

/// Returns the state of an object that `create_object` made. `None` for any other object.
///
/// # Safety
/// `object` must be null, or stay alive for `'a`.
#[inline]
unsafe fn state_of<'a>(object: *mut api::zend_object) -> Option<&'a ObjectState> {
    // SAFETY: only `create_object` gives an object these handlers, and the state is the first field of its `Object`.
    unsafe {
        let is_ours = !object.is_null() && std::ptr::eq((*object).handlers, &raw const HANDLERS.get()?.0);
        is_ours.then(|| &*object.byte_sub(offset_of!(Object, std)).cast::<ObjectState>())
    }
}

/// A running call of one of our methods. It provides access to the arguments and to `$this`.
pub struct Call<'a> {
    frame: *mut api::zend_execute_data,
    pub method: &'static Method,
    alive: PhantomData<&'a ()>,
}

impl<'a> Call<'a> {
    pub(super) fn new(frame: *mut api::zend_execute_data, method: &'static Method) -> Self {
        Self { frame, method, alive: PhantomData }
    }

    pub fn frame_id(&self) -> FrameId {
        FrameId(self.frame)
    }

    /// Returns the frame's field `This`: the object, or for a static method the class. Its spare bits describe the
    /// call.
    #[inline]
    fn this_field(&self) -> &Zval {
        // SAFETY: the frame outlives the call.
        unsafe { &(*self.frame).This }
    }

    #[inline]
    fn raw_arguments(&self) -> *mut [Zval] {
        let frame_length = size_of::<api::zend_execute_data>().div_ceil(size_of::<Zval>());
        // SAFETY: an internal function's arguments follow its frame, and their number is kept in `This`.
        unsafe {
            std::ptr::slice_from_raw_parts_mut(
                self.frame.cast::<Zval>().add(frame_length),
                self.this_field().u2.num_args as usize,
            )
        }
    }

    #[inline]
    pub fn arguments(&self) -> &[Zval] {
        // SAFETY: the engine keeps the arguments until the method returns, and only `hide_secrets` writes to them.
        unsafe { &*self.raw_arguments() }
    }

    #[inline]
    pub fn has_unknown_named_arguments(&self) -> bool {
        const HAS_EXTRA_NAMED_PARAMS: u32 = 1 << 27;
        // SAFETY: every variant of the union is plain bits.
        unsafe { self.this_field().u1.type_info & HAS_EXTRA_NAMED_PARAMS != 0 }
    }

    /// Replaces the arguments that may hold a password, before a stack trace is taken.
    pub fn hide_secrets(&mut self) {
        // SAFETY: the engine keeps the arguments until the method returns, and `&mut self` shows that nothing borrows
        // them.
        for (position, argument) in unsafe { &mut *self.raw_arguments() }.iter_mut().enumerate() {
            if self.method.params.get(position).or(self.method.params.last()).is_some_and(|param| param.is_secret) {
                *argument = catching_fatal(|| Ok(string(b"***"))).unwrap_or_default();
            }
        }
        if self.has_unknown_named_arguments() {
            // SAFETY: the flag says that the frame has this table, and the table is cleared only if it is unshared.
            unsafe {
                let named = (*self.frame).extra_named_params;
                if (*named).gc.refcount == 1 {
                    api::zend_hash_clean(named);
                }
            }
        }
    }

    #[inline]
    fn object(&self) -> *mut api::zend_object {
        // SAFETY: the engine gives every method that is not static an object.
        if self.method.is_static { std::ptr::null_mut() } else { unsafe { self.this_field().value.obj } }
    }

    #[inline(always)]
    pub fn this(&self) -> Zval {
        // SAFETY: the pointer is null or the method's object, which outlives the call.
        unsafe { self.object().as_mut() }.map_or_else(Zval::new, super::values::object)
    }

    /// Returns the Rust state of `$this`. Fails if the object has no state of type `T`, as when its constructor has not
    /// run.
    #[inline(always)]
    pub fn state<T: 'static>(&self) -> Result<Rc<T>> {
        // SAFETY: the method's object outlives the call.
        match unsafe { state_of(self.object()) }.and_then(shared_value).map(Rc::downcast) {
            Some(Ok(state)) => Ok(state),
            _ => {
                Err(Error::new(ErrorKind::Unconstructed, "the object was not constructed: call parent::__construct()"))
            }
        }
    }

    /// Borrows the state of `$this`, which is cheaper than `state`. The borrow must end before any userland code runs.
    #[inline(always)]
    pub fn peek_state<T: 'static>(&self) -> Option<Ref<'_, T>> {
        // SAFETY: the method's object outlives the call.
        let state = unsafe { state_of(self.object()) }?.borrow();
        let typed = Ref::filter_map(state, |state| {
            let stored = state.as_ref().filter(|stored| stored.type_id == TypeId::of::<T>())?;
            // SAFETY: the type id shows that the value is a `T`, and the borrow keeps the value from being replaced.
            Some(unsafe { &*Rc::as_ptr(&stored.value).cast::<T>() })
        });
        typed.ok()
    }

    pub fn set_state(&self, value: Rc<dyn Any>) {
        set_object_state(&self.this(), value);
    }

    pub fn clear_state(&self) {
        // SAFETY: the method's object outlives the call.
        if let Some(state) = unsafe { state_of(self.object()) } {
            drop(state.take());
        }
    }

    /// Returns the PHP value that `$this` holds beside its state, or null.
    pub fn held(&self) -> Zval {
        held_value(&self.this())
    }

    /// Returns an object of the class that a static method was called on. Its constructor is not run.
    pub fn new_static(&self, state: Rc<dyn Any>) -> Result<Zval> {
        // SAFETY: for a static method the engine puts the called class in `This`.
        let object = create(unsafe { self.this_field().value.ce })?;
        set_object_state(&object, state);
        Ok(object)
    }

    pub fn class_name(&self) -> &str {
        // SAFETY: a running method has a function, whose scope is a class with a name.
        unsafe { (*(*(*self.frame).func).common.scope).name().unwrap_or_default() }
    }
}

/// Returns `$this` of the innermost running method, or null if that is a function or a static method.
pub fn running_object() -> Zval {
    // SAFETY: the pointer is null or the innermost frame, whose field `This` keeps its object alive.
    let object = unsafe { super::globals::current_frame().as_ref().and_then(|frame| raw_object(&frame.This).as_mut()) };
    object.map_or_else(Zval::new, super::values::object)
}

fn raw_object(object: &Zval) -> *mut api::zend_object {
    // SAFETY: the type says which variant of the union is set.
    if object.is_object() { unsafe { object.value.obj } } else { std::ptr::null_mut() }
}

/// Returns the Rust state of `object`, if the object is ours and its state is a `T`.
pub fn state_of_object<T: 'static>(object: &Zval) -> Option<Rc<T>> {
    // SAFETY: the value keeps its object alive.
    unsafe { state_of(raw_object(object)) }.and_then(shared_value)?.downcast().ok()
}

/// Returns the PHP value that one of our objects holds beside its state, or null.
pub fn held_value(object: &Zval) -> Zval {
    let object = raw_object(object);
    // SAFETY: the value keeps its object alive, and `state_of` finds a state only if `create_object` made the object.
    unsafe { state_of(object).map_or_else(Zval::new, |_| (*held_pointer(object)).shallow_clone()) }
}

/// Replaces the PHP value that one of our objects holds. Dropping the old value may run destructors, which may throw.
pub fn set_held_value(object: &Zval, value: Zval) -> Result<()> {
    let object = raw_object(object);
    // SAFETY: the value keeps its object alive, and `state_of` finds a state only if `create_object` made the object.
    let old_value = unsafe { state_of(object).map(|_| held_pointer(object).replace(value)) };
    super::release(old_value)
}

pub fn set_object_state(object: &Zval, value: Rc<dyn Any>) {
    // SAFETY: the value keeps its object alive.
    if let Some(state) = unsafe { state_of(raw_object(object)) } {
        let type_id = (*value).type_id();
        // The old state is dropped after the borrow has ended.
        drop(state.replace(Some(StoredState { type_id, value })));
    }
}

fn create(class: *mut api::zend_class_entry) -> Result<Zval> {
    let mut object = Zval::new();
    // SAFETY: the class is registered. The engine throws if the class is abstract.
    guarded(|| unsafe { api::object_init_ex(&raw mut object, class) })?;
    Ok(object)
}

/// Returns an object of the named class, with no Rust state. Its constructor is not run. This is for exceptions.
pub fn instantiate(class: &str) -> Result<Zval> {
    let entry =
        ext_php_rs::zend::ClassEntry::try_find(class).ok_or_else(|| Error::refused(format!("no class {class}")))?;
    create(std::ptr::from_ref(entry).cast_mut())
}

pub fn new_object(class: &Class, state: Rc<dyn Any>) -> Result<Zval> {
    let object = create(class.entry.get())?;
    set_object_state(&object, state);
    Ok(object)
}

/// Writes a property with the access rights of the class `scope`, or for `None`, of the object's own class.
pub fn set_property(object: &Zval, scope: Option<&Class>, name: &str, mut value: Zval) {
    let object = raw_object(object);
    if !object.is_null() {
        // SAFETY: the object is alive, and the engine takes its own copy of the value.
        unsafe {
            let scope = scope.map_or((*object).ce, |class| class.entry.get());
            api::zend_update_property(scope, object, name.as_ptr().cast(), name.len(), &raw mut value);
        }
    }
}

/// Reads a declared property. `scope` is as for `set_property`.
pub fn property(object: &Zval, scope: Option<&Class>, name: &str) -> Result<Zval> {
    let object = raw_object(object);
    let mut scratch = Zval::new();
    if object.is_null() {
        return Ok(scratch);
    }
    // SAFETY: the object is alive, and the engine gives a pointer to a live value.
    guarded(|| unsafe {
        let scope = scope.map_or((*object).ce, |class| class.entry.get());
        (*api::zend_read_property(scope, object, name.as_ptr().cast(), name.len(), true, &raw mut scratch))
            .dereference()
            .shallow_clone()
    })
}
