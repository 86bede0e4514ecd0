//! PHP's allocator: how many bytes a value costs, and how many are left under `memory_limit`.

use super::{api, globals};
use crate::resp::AllocationCosts;

/// A page of PHP's allocator.
const PAGE: usize = 4096;
/// Some kernels for arm64 have pages of 64 kB.
const LARGEST_SYSTEM_PAGE: usize = if cfg!(target_arch = "x86_64") { 4096 } else { 64 << 10 };
const CHUNK_PAGES: usize = 512;
const CHUNK: usize = CHUNK_PAGES * PAGE;

pub static ALLOCATION_COSTS: AllocationCosts =
    AllocationCosts { short_strings: short_string_costs(), string: string_cost, array: array_cost };

/// Returns an upper bound on the bytes that an allocation of `size` takes. Small blocks are rounded up to a size class,
/// large blocks take their share of a chunk, and huge blocks take whole pages of the system.
const fn allocation(size: usize) -> usize {
    match size.div_ceil(PAGE) {
        _ if size <= 64 => size.next_multiple_of(8),
        _ if size <= 3072 => size + size / 4,
        pages @ ..CHUNK_PAGES => CHUNK / ((CHUNK_PAGES - 1) / pages),
        _ => size.next_multiple_of(LARGEST_SYSTEM_PAGE),
    }
}

const fn string_cost(length: usize) -> usize {
    const HEADER_AND_END: usize = 25;
    allocation(length + HEADER_AND_END)
}

const fn short_string_costs() -> [u8; 100] {
    let mut costs = [0; 100];
    let mut length = 0;
    while length < costs.len() {
        costs[length] = string_cost(length) as u8;
        length += 1;
    }
    costs
}

fn array_cost(count: usize) -> usize {
    // Lists take 16 bytes an element since PHP 8.2 and 32 before; maps take 40 for a pair.
    const ELEMENT: usize = if cfg!(php82) { 20 } else { 32 };
    const TABLE_HEADER: usize = 56;
    TABLE_HEADER + allocation(count.next_power_of_two().max(16) * ELEMENT + 8)
}

/// Returns the bytes that PHP's allocator has taken from the system.
pub fn used() -> usize {
    // SAFETY: a plain read of the allocator's counter.
    unsafe { api::zend_memory_usage(true) }
}

/// Returns the bytes that PHP values may still take under `memory_limit`.
pub fn available() -> usize {
    /// A script close to its limit can still read small replies, which fit in the chunks that it has.
    const LEAST: usize = 256 << 10;
    globals::memory_limit().map_or(usize::MAX, |limit| limit.saturating_sub(used() + CHUNK).max(LEAST))
}

/// Makes the allocator free the memory that it keeps for reuse, since that memory counts as used.
pub fn reclaim() {
    let Some(limit) = globals::memory_limit() else { return };
    // SAFETY: these take the engine's own heap, free nothing that is in use and run no userland code. Nothing is
    // allocated while the limit is lowered.
    unsafe {
        api::zend_mm_gc(api::zend_mm_get_heap());
        // Only a lower limit makes the allocator free its empty chunks, which it keeps even from request to request.
        let mut before = usize::MAX;
        while (2 * CHUNK..before).contains(&used()) {
            before = used();
            api::zend_set_memory_limit(before - CHUNK);
        }
        api::zend_set_memory_limit(limit);
    }
}
