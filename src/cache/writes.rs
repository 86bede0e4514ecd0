//! Invalidates the keys that this process writes, so that all workers see a write before the server's invalidation
//! arrives.
//!
//! Every write does this, even through a client that caches nothing itself.

use super::{memory, scripts};
use crate::command::{Access, Batch, Request, Routing, Words};

/// Returns whether the request may change keys that it does not name, as a script or FLUSHDB may.
pub fn may_write_other_keys(batch: &Batch, request: &Request) -> bool {
    let is_plain_script =
        || batch.name(request) == b"EVAL" && scripts::writes_only_named_keys(batch.arguments(request).at(0));
    request.is_keyless_write() || (request.may_write_any_key && !is_plain_script())
}

/// Calls `send`, and invalidates the keys that the batch names before and afterwards.
///
/// The first time is in case this worker dies before the second. The second time is because another worker may have
/// cached an old value while the batch was under way.
pub fn invalidate_around<T>(batch: &Batch, send: impl FnOnce() -> T) -> T {
    invalidate_written_keys(batch);
    let result = send();
    invalidate_written_keys(batch);
    result
}

pub fn invalidate_written_keys(batch: &Batch) {
    let mut writes = batch.requests.iter().filter(|request| request.access == Access::Write).peekable();
    if writes.peek().is_none() || !memory::is_on() {
        return;
    }
    let Some(cache) = memory::get() else { return };
    for request in writes {
        for key in batch.keys(request) {
            cache.invalidate(key.full);
        }
        // The server sends no invalidation for SWAPDB. It does for a flush, which `barrier` handles.
        if request.is_keyless_write() && request.spec.routing == Routing::OneServer {
            cache.invalidate_all();
        }
    }
}
