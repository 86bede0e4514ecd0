//! Each class's methods: convert the arguments, call the core, convert the result.

mod commands;
mod keys;
mod lock;
mod moves;
mod options;
mod queue;
mod results;
mod shard;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::engine::{self, Class, Method};
use crate::exec::{Binding, Client};
use crate::handle::Handle;

pub static CLASSES: [&Class; 7] =
    [&shard::COMMANDS, &shard::SHARD, &shard::NODE, &keys::KEY_ITERATOR, &lock::RED_LOCK, &queue::QUEUE, &queue::JOB];

const NO_CONSTRUCTOR: Method = Method {
    is_private: true,
    ..Method::new("__construct", &[], "", "Only the extension makes these.", |_| Ok(engine::null()))
};

/// The state of a `RedisShard` or a `Node`.
struct ClientObject {
    handle: Handle,
    /// Kept, so that `redis($key)->multi()` and a later `redis($key)->exec()` are one transaction.
    nodes: RefCell<HashMap<Binding, Rc<ClientObject>>>,
}

impl ClientObject {
    fn new(handle: Handle) -> Rc<Self> {
        Rc::new(Self { handle, nodes: RefCell::default() })
    }

    fn unbound(client: Client) -> Rc<Self> {
        Self::new(Handle::new(Rc::new(client)))
    }

    fn node(&self, binding: Binding) -> Rc<Self> {
        Rc::clone(self.nodes.borrow_mut().entry(binding).or_insert_with(|| Self::new(self.handle.bound(binding))))
    }
}

/// What every class needs to write its methods.
mod prelude {
    pub(super) use super::{ClientObject, NO_CONSTRUCTOR};
    pub(super) use crate::command::param::{
        Param, ParamKind, array, boolean, callable, float, int, key, loose, maybe_text, param, text,
    };
    pub(super) use crate::error::{Error, ErrorKind, Result};
    pub(super) use crate::php::convert::arguments::{self, to_zval, values_of};
    pub(super) use crate::php::engine::{self, Call, Class, Method, Zval};
    pub(super) use crate::value::Value;

    pub(super) fn text_or_null(text: Option<String>) -> Result<Zval> {
        to_zval(&text.as_deref().map_or(Value::Null, Value::from))
    }

    /// Names the argument that a value's error is about.
    pub(super) fn about<T>(name: &str, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.reworded(error.kind(), format!("${name} {error}")))
    }
}
