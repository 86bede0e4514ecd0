//! A connection pool that all workers of a master share, with a limit on the sockets to each server.
//!
//! Each server has a `SharedPool` for each Unix user: a semaphore in shared memory, and an *idle queue*. That is a Unix
//! socket pair that every worker inherits. An idle socket is a descriptor that was sent into the pair with
//! `SCM_RIGHTS`, so it lives in the kernel and belongs to no process.
//!
//! A call such as GET does this:
//!
//! 1. It takes a permit from the semaphore. If none is free, it sleeps in the semaphore's wait queue.
//! 2. It takes an idle socket of its Redis user, and logs in if the password differs. If there is none, it connects.
//! 3. It sends its commands and reads the replies.
//! 4. It puts the socket back in the idle queue, or closes it after a failure.
//! 5. It releases the permit, which wakes the next waiter.
//!
//! A short call connects only with a permit, and holds the permit until its socket is idle or closed. If the idle
//! sockets of other logins have filled the pool, it closes one of them first. So short calls never have more sockets
//! than there are permits. If a worker dies, the kernel closes its socket, and another worker frees its permit. A
//! worker that is stopped for a second loses its permit too, and its socket is then beyond the limit.
//!
//! A socket goes back only if no reply is pending on it, and it has no state but its login, its db and its TLS keys. A
//! call that keeps a socket for long, such as BLPOP or WATCH, holds no permit, so that it cannot starve short calls.
//! Its socket stays in the process's own pool until it can be shared again.
//!
//! | File | Contents |
//! | --- | --- |
//! | `mod.rs` | Start-up, finding a server's pool, and the statistics |
//! | `borrowing.rs` | The steps above, as an exchange takes them. Start here. |
//! | `permit.rs` | `Waiter` and `Permit`, the guards that take and return permits and sockets |
//! | `proofs.rs` | When a socket with another password of the same user needs no AUTH |
//! | `server_pool.rs` | `SharedPool`: how a server gets one, and how it shrinks |
//! | `semaphore/` | The permits and the wait queue, with no I/O |
//! | `socket_info.rs` | The connection state that is stored with an idle socket |
//! | `workers.rs` | Worker ids, whether a worker is alive, and sleeping and waking |

mod borrowing;
mod permit;
mod proofs;
pub mod semaphore;
mod server_pool;
mod socket_info;
mod workers;

use std::cell::Cell;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

pub use borrowing::PermitWait;
pub use permit::{Permit, Waiter};
pub use proofs::PasswordProofs;
use server_pool::{SharedPool, SharedPoolState, SharedSockets};
pub use socket_info::SocketInfo;
use socket_info::tls_settings_id;
use workers::Workers;

use super::stats::{self, Event, ServerState};
use crate::config::Server;
use crate::runtime;
use crate::system::descriptors::HighDescriptors;
use crate::system::mapping::Mapping;
use crate::system::socket_queue::SocketQueue;
use crate::system::{Instant, Mutex, Throttle};

const SHRINK_INTERVAL: Duration = Duration::from_secs(1);
/// The descriptors that are left for the workers' `LivenessLock` and for the cache.
const RESERVED_DESCRIPTORS: usize = 16;

static POOLS: Mutex<Option<Arc<SharedPools>>> = Mutex::new(None);
/// Whether `POOLS` is set. It can be read with no lock.
static IS_ON: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The setting `redis_shard.shared_tls`. A background thread has no settings, and shares no TLS socket.
    static SHARES_TLS: Cell<bool> = const { Cell::new(false) };
    /// How many of this thread's objects are exempt from `idle_timeout`, as those of phpredis's classes are. While
    /// there is any, this thread does not shrink the pools.
    static LONG_LIVED_OWNERS: Cell<usize> = const { Cell::new(0) };
}

/// Three named counts: the open sockets, the idle sockets, and the calls that have waited for a socket.
pub type SharedPoolCounts = [(&'static str, usize); 3];

/// All the pools. They are made before the workers are forked, since workers share only inherited descriptors. A pool
/// is assigned to a server on first use.
struct SharedPools {
    /// How many sockets each pool may have: `redis_shard.shared_connections`.
    max_sockets: usize,
    workers: Workers,
    /// Each pool's shared memory.
    states: Mapping<SharedPoolState>,
    /// Each pool's idle sockets.
    idle_queues: Vec<SocketQueue<{ SocketInfo::SIZE }>>,
    shrink_throttle: Mapping<Throttle>,
}

/// Makes `wanted_pools` pools, or as many as the limit on open files allows. Returns how many were made.
pub fn start(max_sockets: usize, wanted_pools: usize) -> io::Result<usize> {
    let descriptors = HighDescriptors::open();
    // Each pool's socket pair takes two descriptors.
    let possible_pools = descriptors.count().saturating_sub(RESERVED_DESCRIPTORS) / 2;
    let count = wanted_pools.min(possible_pools).max(1);
    let idle_queues = (0..count).map(|_| SocketQueue::new(max_sockets, &descriptors)).collect::<Result<_, _>>()?;
    let workers = Workers::new(&descriptors)?;
    let states = Mapping::new(count)?;
    let shrink_throttle = Mapping::new(1)?;
    *POOLS.lock() = Some(Arc::new(SharedPools { max_sockets, workers, states, idle_queues, shrink_throttle }));
    IS_ON.store(true, Relaxed);
    Ok(count)
}

/// Drops this process's handle on the pools. The kernel closes the idle sockets when the last process has done so.
pub fn stop() {
    IS_ON.store(false, Relaxed);
    POOLS.lock().take();
}

#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Applies `redis_shard.shared_tls`.
pub fn set_shares_tls(shares_tls: bool) {
    SHARES_TLS.set(shares_tls);
}

/// Returns whether the settings allow the sockets to the server to be shared.
pub fn is_for(server: &Server) -> bool {
    is_on() && may_leave_process(server)
}

/// Returns false if `redis_shard.shared_tls` keeps a socket to the server in its process.
pub fn may_leave_process(server: &Server) -> bool {
    server.tls.is_none() || SHARES_TLS.get()
}

/// Returns how many shared sockets each server may have, or 0 if sharing is off.
pub fn size() -> usize {
    pools().map_or(0, |pools| pools.max_sockets)
}

fn pools() -> Option<Arc<SharedPools>> {
    POOLS.lock().clone()
}

/// Returns the server's pool, and assigns one on first use. Returns `None` if the server's sockets cannot be shared or
/// every pool is taken. The sockets then stay in the process's own pool.
pub(super) fn pool_for(server: &Server, server_state: &ServerState, now: Instant) -> Option<SharedPool> {
    static ONCE: Once = Once::new();
    let pools = pools()?;
    if !is_for(server) {
        return None;
    }
    if let Some(pool) = SharedPool::find(&pools, server_state) {
        return Some(pool);
    }
    // Shrinking may empty a pool, which can then be reassigned.
    shrink_if_due(now);
    let pool = SharedPool::assign(&pools, server_state, now);
    if pool.is_none() {
        runtime::warn_once(&ONCE, || {
            let count = pools.idle_queues.len();
            format!("the sockets to {} are not shared: raise redis_shard.shared_servers from {count}", server.host)
        });
    }
    pool
}

/// Returns whether any shared socket to the server is open, idle or borrowed, with any login. With TLS, a handshake
/// with the same settings must also have succeeded.
pub fn has_open_socket(server: &Server) -> bool {
    let Some(pools) = pools() else { return false };
    if !is_for(server) {
        return false;
    }
    let Some(server_state) = stats::state_of(server) else { return false };
    let Some(pool) = SharedPool::find(&pools, server_state) else { return false };
    tls_settings_id(server).is_none_or(|id| pool.has_had_tls_settings(id)) && pool.has_open_socket()
}

pub fn counts_of(server_state: &ServerState) -> SharedPoolCounts {
    let pool = pools().and_then(|pools| SharedPool::find(&pools, server_state));
    let SharedSockets { open, idle } = pool.map(|pool| pool.count_sockets()).unwrap_or_default();
    [("open", open), ("idle", idle), ("waits", server_state.counters.count(Event::Wait) as usize)]
}

/// Returns the sums of the counts of all this Unix user's servers.
pub fn totals() -> SharedPoolCounts {
    let mut totals = [("open", 0), ("idle", 0), ("waits", 0)];
    for (_, server_state) in stats::servers() {
        for ((_, total), (_, count)) in totals.iter_mut().zip(counts_of(server_state)) {
            *total += count;
        }
    }
    totals
}

pub(super) fn add_long_lived_owner() {
    LONG_LIVED_OWNERS.set(LONG_LIVED_OWNERS.get() + 1);
}

pub(super) fn remove_long_lived_owner() {
    LONG_LIVED_OWNERS.set(LONG_LIVED_OWNERS.get().saturating_sub(1));
}

/// Resets the count after a PHP request, since some of the request's objects may never have been destroyed.
pub(super) fn reset_long_lived_owners() {
    LONG_LIVED_OWNERS.set(0);
}

/// Closes the idle sockets that the load no longer needs, in all pools. At most one worker a second does this.
pub fn shrink_if_due(now: Instant) {
    let Some(pools) = pools() else { return };
    if LONG_LIVED_OWNERS.get() == 0 && pools.shrink_throttle.all()[0].is_due(now, SHRINK_INTERVAL) {
        for pool in SharedPool::all_assigned(&pools) {
            pool.shrink(now);
        }
    }
}
