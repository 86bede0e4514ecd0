//! What the core asks of the program that it runs in. No hook may run userland code.

use std::sync::{Once, OnceLock};

pub struct Hooks {
    pub memory_room: fn() -> usize,
    pub reclaim_memory: fn(),
    pub interrupt_pending: fn() -> bool,
    pub setting: fn(&str) -> Option<String>,
    pub warn: fn(&str),
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

pub fn install(hooks: Hooks) {
    HOOKS.get_or_init(|| hooks);
}

/// Bytes that replies may still take as PHP values.
pub fn memory_room() -> usize {
    HOOKS.get().map_or(usize::MAX, |hooks| (hooks.memory_room)())
}

/// Has the host free what it can, and gives the room that this won.
#[cold]
pub fn reclaim_memory() -> usize {
    let before = memory_room();
    HOOKS.get().inspect(|hooks| (hooks.reclaim_memory)());
    memory_room().saturating_sub(before)
}

/// Whether a signal handler is waiting to run.
pub fn interrupt_pending() -> bool {
    HOOKS.get().is_some_and(|hooks| (hooks.interrupt_pending)())
}

/// A php.ini setting, unless it is empty.
pub fn setting(name: &str) -> Option<String> {
    HOOKS.get().and_then(|hooks| (hooks.setting)(name))
}

/// Logs input that works but is probably a mistake. Each kind has its own `once`, so a busy site logs it one time.
pub fn warn_once(once: &Once, message: impl FnOnce() -> String) {
    once.call_once(|| HOOKS.get().map_or((), |hooks| (hooks.warn)(&message())));
}
