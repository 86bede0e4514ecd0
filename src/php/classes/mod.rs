//! This extension's own PHP classes. Each method converts its arguments, calls the core, and converts the result.
//!
//! A class is a static table of `Method`s. The same table registers the class and renders its stub, so the two cannot
//! differ. The texts in the tables are therefore released documentation.
//!
//! - `shard`: the classes `RedisShard` and `Node`.
//! - `commands`: their Redis commands, pipelines, transactions and subscriptions.
//! - `raw_form`: the commands that also take their own words, as `__call` does.
//! - `results`: the outcomes of a batch as PHP values or exceptions.
//! - `options`: `setOption()` and the other methods that ask no server.
//! - `keys`: `scanAll()` and its iterator.
//! - `holder`: the object that holds a client's callbacks.
//! - `listener`: `onCall()`.
//! - `password_closures`: the closures of the option `auth`.
//! - `monitoring`: `health()`, `stats()` and `metrics()`.
//! - `moves`: the methods for resharding.
//! - `lock`: the class `RedLock`.
//! - `queue`, `work`: the classes `Queue` and `Job`, and `Queue::work()`.

pub mod commands;
mod holder;
mod keys;
pub mod listener;
mod lock;
mod monitoring;
mod moves;
pub mod options;
pub mod password_closures;
mod queue;
mod raw_form;
pub mod results;
mod shard;
mod work;

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::engine::{self, Class, Method};
use crate::client::Client;
use crate::exec::Executor;
use crate::routing::NodeBinding;

pub static CLASSES: [&Class; 9] = [
    &shard::COMMANDS,
    &shard::SHARD,
    &shard::NODE,
    &keys::KEY_ITERATOR,
    &lock::RED_LOCK,
    &queue::QUEUE,
    &queue::JOB,
    &listener::CALL,
    &holder::HOLDER,
];

const NO_CONSTRUCTOR: Method = Method {
    is_private: true,
    ..Method::new("__construct", &[], "", "Only the extension makes these.", |_| Ok(engine::null()))
};

/// The Rust state of a PHP object that has the Redis commands, such as a `RedisShard`, a `Node` or a `Redis`.
pub struct ClientObject {
    pub client: Client,
    /// The extra state of an object of phpredis's classes: its `ConnectionInfo`.
    pub attachment: Option<Rc<dyn Any>>,
    /// The states of this object's nodes. They are kept, so that `redis($key)->multi()` and a later
    /// `redis($key)->exec()` are one transaction.
    nodes: RefCell<HashMap<NodeBinding, Rc<ClientObject>>>,
}

impl ClientObject {
    fn new(client: Client) -> Rc<Self> {
        Self::with_attachment(client, None)
    }

    pub fn with_attachment(client: Client, attachment: Option<Rc<dyn Any>>) -> Rc<Self> {
        Rc::new(Self { client, attachment, nodes: RefCell::default() })
    }

    pub fn unbound(executor: Executor) -> Rc<Self> {
        Self::new(Client::new(Rc::new(executor)))
    }

    fn node(&self, binding: NodeBinding) -> Rc<Self> {
        Rc::clone(self.nodes.borrow_mut().entry(binding).or_insert_with(|| Self::new(self.client.bound(binding))))
    }
}

/// What every class needs to write its methods.
pub mod prelude {
    pub use super::ClientObject;
    pub(super) use super::NO_CONSTRUCTOR;
    pub use crate::command::param::{
        Param, ParamKind, array, boolean, callable, float, int, key, loose, maybe_text, param, text,
    };
    pub use crate::error::{Error, ErrorKind, Result};
    pub use crate::php::convert::arguments::{self, to_zval, values_of};
    pub use crate::php::engine::{self, Call, Class, Method, Zval};
    pub use crate::value::Value;

    pub fn text_or_null(text: Option<String>) -> Result<Zval> {
        to_zval(&text.as_deref().map_or(Value::Null, Value::from))
    }

    /// Puts the name of the offending argument before an error's message.
    pub fn about<T>(name: &str, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.reworded(error.kind(), format!("${name} {error}")))
    }
}
