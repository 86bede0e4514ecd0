//! Subscriptions. A callback may add channels with another callback, and messages go through the serializer.

use super::commands::false_with_warning;
use super::connection_info::ConnectionInfo;
use crate::client::{Message, NameKind, Subscriber};
use crate::php::classes::commands::{MethodFn, unsubscribe_names};
use crate::php::classes::options::unpacker;
use crate::php::classes::prelude::*;

pub const METHODS: &[(&str, MethodFn)] = &[
    ("subscribe", |call| subscribe(call, NameKind::Channel)),
    ("psubscribe", |call| subscribe(call, NameKind::Pattern)),
    ("ssubscribe", |call| subscribe(call, NameKind::ShardChannel)),
    ("unsubscribe", |call| unsubscribe(call, NameKind::Channel)),
    ("punsubscribe", |call| unsubscribe(call, NameKind::Pattern)),
    ("sunsubscribe", |call| unsubscribe(call, NameKind::ShardChannel)),
];

/// Passes each message to the callback of its channel or pattern.
struct Callbacks<'a> {
    /// The running `subscribe()`. Its callback gets the messages that have no added callback.
    call: &'a Call<'a>,
    connection_info: &'a ConnectionInfo,
}

impl Subscriber for Callbacks<'_> {
    fn receive(&self, message: &Message<'_>) -> Result<()> {
        let Self { call, connection_info } = self;
        let unpacker = unpacker(call)?;
        let payload = engine::catching_fatal(|| unpacker.unpack(message.payload))?;
        let mut arguments = Vec::with_capacity(4);
        arguments.push(call.this());
        if let Some(pattern) = message.pattern {
            arguments.push(to_zval(&pattern.into())?);
        }
        arguments.push(to_zval(&message.channel.into())?);
        arguments.push(payload);
        let added = connection_info
            .added_callbacks
            .borrow()
            .get(message.pattern.unwrap_or(message.channel))
            .map(Zval::shallow_clone);
        engine::call_for_effect(added.as_ref().unwrap_or(&call.arguments()[1]), &mut arguments)
    }

    fn run_signal_handlers(&self) -> Result<()> {
        engine::run_signal_handlers()
    }
}

/// Returns the channels or patterns of a call. They are a list in the first argument, or separate strings, as
/// `RedisCluster::punsubscribe()` declares.
fn names(call: &Call<'_>) -> Result<Vec<Vec<u8>>> {
    match call.arguments()[0].array() {
        Some(list) => engine::entries(list).map(|(_, name)| engine::cast_to_string(name)).collect(),
        None => {
            values_of(call)?;
            call.arguments().iter().map(engine::cast_to_string).collect()
        }
    }
}

fn subscribe(call: &Call<'_>, kind: NameKind) -> Result<Zval> {
    values_of(call)?;
    let names = names(call)?;
    let object = call.state::<ClientObject>()?;
    let client = &object.client;
    let connection_info = ConnectionInfo::of(&object)?;
    if names.is_empty() {
        return Ok(engine::boolean(false));
    }
    if client.is_subscribed() {
        for name in client.subscribe_also(&names, kind)? {
            let replaced =
                connection_info.added_callbacks.borrow_mut().insert(name, call.arguments()[1].shallow_clone());
            engine::release(replaced)?;
        }
        return Ok(engine::boolean(true));
    }
    let ended = client.subscribe(&names, kind, &Callbacks { call, connection_info });
    let released = engine::release(connection_info.added_callbacks.take());
    ended.and(released)?;
    Ok(if call.method.returns == "void" { engine::null() } else { engine::boolean(true) })
}

fn unsubscribe(call: &Call<'_>, kind: NameKind) -> Result<Zval> {
    let names = names(call)?;
    let client = &call.state::<ClientObject>()?.client;
    if call.class_name() == "RedisCluster" && !client.is_subscribed() {
        return false_with_warning("You can't unsubscribe outside of a subscribe loop");
    }
    if names.is_empty() { Ok(engine::boolean(false)) } else { unsubscribe_names(client, &names, kind) }
}
