//! Advice on which prefixes to cache. It needs `redis_shard.cache_advice`, and no cache.
//!
//! A *group* is the keys that start with the same segments, such as `wp:` or `wp:posts:`. A key is in one group for
//! each of its leading segments. A sample of the calls is counted by group, in shared memory of a fixed size.
//!
//! Keys can hold personal data. So a group that only a few keys share is never shown, nor one that looks like
//! one person's.
//!
//! | File | Contents |
//! | --- | --- |
//! | `mod.rs` | Samples the calls, and counts their keys |
//! | `segments.rs` | The groups of a key, and what a name suggests |
//! | `sketch.rs` | The counts in shared memory |
//! | `choice.rs` | Chooses the prefixes from the counts |

mod choice;
pub mod segments;
mod sketch;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use choice::{Advice, AdvisedGroup};
use sketch::{Counts, Sketch};

use super::reader::{CacheMode, is_cacheable_batch};
use crate::command::{Access, Batch, Key, Request, Words};
use crate::exec::{Outcome, Response, Span};
use crate::system::{Mutex, current_user, random_index};

/// The first calls are all counted. Each time that this many more have been made, a sample stands for one more call.
const CALLS_PER_WEIGHT: u64 = 500;
const MAX_WEIGHT: u64 = 64;

static SKETCH: Mutex<Option<Arc<Sketch>>> = Mutex::new(None);
/// Whether `SKETCH` is set. It can be read with no lock.
static IS_ON: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// How many calls are left out before the next sample.
    static CALLS_TO_SKIP: Cell<usize> = const { Cell::new(0) };
    /// How many calls the next sample stands for.
    static WEIGHT: Cell<u64> = const { Cell::new(1) };
}

/// Maps the memory. Must be called before any worker is forked.
pub fn start() -> io::Result<()> {
    *SKETCH.lock() = Some(Arc::new(Sketch::new()?));
    IS_ON.store(true, Relaxed);
    Ok(())
}

pub fn stop() {
    IS_ON.store(false, Relaxed);
    SKETCH.lock().take();
}

#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Returns the advice for this Unix user's calls. It is empty if the advice is off.
pub fn advice() -> Advice {
    let sketch = SKETCH.lock().clone();
    choice::choose(sketch.map(|sketch| sketch.groups(current_user())).unwrap_or_default())
}

/// Counts a lone read that the cache has answered with `bytes` bytes.
#[inline(always)]
pub fn count_hit(key: Key<'_>, bytes: usize) {
    if let Some(sample) = Sample::draw() {
        sample.add(key, Counts { reads: 1, hits: 1, bytes: bytes as u64, ..Counts::default() });
    }
}

/// Counts the batch's writes, and the reads that the cache could answer.
#[inline(always)]
pub fn count_batch(batch: &Batch, response: &Response) {
    if let Some(sample) = Sample::draw() {
        sample.add_batch(batch, response);
    }
}

/// A call that has been chosen for counting.
struct Sample {
    sketch: Arc<Sketch>,
    user: u32,
    weight: u64,
}

impl Sample {
    #[inline(always)]
    fn draw() -> Option<Self> {
        if !is_on() {
            return None;
        }
        let calls_to_skip = CALLS_TO_SKIP.get();
        CALLS_TO_SKIP.set(calls_to_skip.saturating_sub(1));
        if calls_to_skip == 0 { Self::take() } else { None }
    }

    /// The gap to the next sample is random, so that a page's calls are not sampled at the same places each time.
    #[cold]
    fn take() -> Option<Self> {
        let sketch = SKETCH.lock().clone()?;
        let calls = sketch.add_calls(WEIGHT.get());
        let weight = WEIGHT.replace((calls / CALLS_PER_WEIGHT).clamp(1, MAX_WEIGHT));
        CALLS_TO_SKIP.set(random_index(2 * WEIGHT.get() as usize - 1));
        Some(Self { sketch, user: current_user(), weight })
    }

    #[cold]
    fn add_batch(&self, batch: &Batch, response: &Response) {
        // Only a cacheable batch is sure to have one outcome for each request.
        let may_read_cache = is_cacheable_batch(batch);
        for (index, request) in batch.requests.iter().enumerate() {
            if request.access == Access::Write {
                for key in batch.keys(request) {
                    self.add(key, counts_of_write(batch, request, key));
                }
            } else if may_read_cache && let Some(mode) = CacheMode::of(batch, request) {
                let replies = response.outcomes.get(index).map(|outcome| replies_by_key(response, outcome, mode));
                for (key, reply) in batch.keys(request).zip(replies.unwrap_or_default()) {
                    let hits = response.server_response(reply).is_from_cache.into();
                    let bytes = response.at(reply).reader().reply().0.len() as u64;
                    self.add(key, Counts { reads: 1, hits, bytes, ..Counts::default() });
                }
            }
        }
    }

    /// The key counts without the client's prefix, so that the advice holds for every tenant.
    #[cold]
    fn add(&self, key: Key<'_>, counts: Counts) {
        self.sketch.add(self.user, key.bare(), counts, self.weight);
    }
}

fn counts_of_write(batch: &Batch, request: &Request, key: Key<'_>) -> Counts {
    let name = batch.name(request);
    let arguments = batch.arguments(request);
    let has_nx = name == b"SETNX" || (name == b"SET" && (2..arguments.count()).any(|at| arguments.is(at, "NX")));
    Counts {
        writes: 1,
        lock_writes: has_nx.into(),
        counter_writes: (name.starts_with(b"INCR") || name.starts_with(b"DECR") || name == b"HINCRBY").into(),
        session_writes: segments::ends_in_token(key.full).into(),
        ..Counts::default()
    }
}

/// Returns the reply for each key of a read, or none if the read has failed.
fn replies_by_key(response: &Response, outcome: &Outcome, mode: CacheMode) -> Vec<Span> {
    match (outcome, mode) {
        (&Outcome::Reply(span), CacheMode::SingleKey) => vec![span],
        (&Outcome::Reply(span), CacheMode::Mget) => response.elements(span).collect(),
        (Outcome::List(spans), CacheMode::Mget) => spans.to_vec(),
        _ => Vec::new(),
    }
}
