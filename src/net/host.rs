//! What the core asks of the program that it runs in. Neither hook may run userland code.

use std::sync::OnceLock;

pub struct Hooks {
    pub memory_room: fn() -> usize,
    pub interrupt_pending: fn() -> bool,
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

pub fn install(hooks: Hooks) {
    HOOKS.get_or_init(|| hooks);
}

/// Bytes that replies may still take as PHP values.
pub fn memory_room() -> usize {
    HOOKS.get().map_or(usize::MAX, |hooks| (hooks.memory_room)())
}

/// Whether a signal handler is waiting to run.
pub fn interrupt_pending() -> bool {
    HOOKS.get().is_some_and(|hooks| (hooks.interrupt_pending)())
}
