//! The prefixes whose changes a tracking connection is told of, and their record in shared memory.
//!
//! All clients of a tracker share one connection, so its prefixes are the union of theirs. A union that grows too large
//! is *folded*: its prefixes are cut shorter until few remain. The server then sends more invalidations, never fewer.

use bytemuck::Zeroable;
use xxhash_rust::xxh3::xxh3_64;

use super::atomic::AtomicWord;
use crate::config::remove_covered_prefixes;
use crate::system::Instant;

/// Each prefix takes one byte for its length, and then its own bytes.
const MAX_ENCODED_SIZE: usize = 960;
const LONGEST_PREFIX: usize = u8::MAX as usize;
/// A union is folded beyond this many prefixes, unless one client alone has as many. Each new prefix costs a connect.
const MAX_UNION_SIZE: usize = 32;

/// What one tracking connection covers.
#[derive(Clone)]
pub struct Coverage {
    /// When the connection opened. This identifies the connection.
    pub opened_at: Instant,
    /// A hash of the server's run id, and of its state that no invalidation reports.
    pub server_state: u64,
    /// Sorted. No prefix starts with another.
    pub prefixes: Vec<Vec<u8>>,
}

/// A `Coverage` in shared memory. A writer may stop halfway, so a reader checks the checksum.
#[derive(Zeroable)]
pub struct CoverageRecord {
    checksum: AtomicWord,
    opened_at: AtomicWord,
    server_state: AtomicWord,
    encoded_size: AtomicWord,
    encoded_prefixes: [AtomicWord; MAX_ENCODED_SIZE / 8],
}

impl Coverage {
    pub fn covers(&self, wanted: &[Vec<u8>]) -> bool {
        wanted.iter().all(|wanted| self.prefixes.iter().any(|prefix| wanted.starts_with(prefix)))
    }
}

/// Returns prefixes that cover both lists, and fit in a `CoverageRecord`.
pub fn folded_union(tracked: &[Vec<u8>], wanted: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let mut prefixes = [tracked, wanted].concat();
    let max_count = MAX_UNION_SIZE.max(tracked.len()).max(wanted.len());
    for length in (0..=LONGEST_PREFIX).rev() {
        for prefix in &mut prefixes {
            prefix.truncate(length);
        }
        remove_covered_prefixes(&mut prefixes);
        let encoded_size: usize = prefixes.iter().map(|prefix| 1 + prefix.len()).sum();
        if prefixes.len() <= max_count && encoded_size <= MAX_ENCODED_SIZE {
            break;
        }
    }
    prefixes
}

impl CoverageRecord {
    /// The prefixes must come from `folded_union`.
    pub fn store(&self, coverage: &Coverage) {
        let mut encoded = Vec::new();
        for prefix in &coverage.prefixes {
            encoded.push(prefix.len() as u8);
            encoded.extend(prefix);
        }
        for (word, chunk) in self.encoded_prefixes.iter().zip(encoded.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..chunk.len()].copy_from_slice(chunk);
            word.store(u64::from_ne_bytes(bytes));
        }
        self.encoded_size.store(encoded.len() as u64);
        self.opened_at.store(coverage.opened_at.to_bits());
        self.server_state.store(coverage.server_state);
        self.checksum.store(checksum(coverage.opened_at, coverage.server_state, &encoded));
    }

    /// Returns `None` if the record is empty or half written.
    pub fn load(&self) -> Option<Coverage> {
        let expected_checksum = self.checksum.load();
        let opened_at = Instant::from_bits(self.opened_at.load());
        let server_state = self.server_state.load();
        let encoded_size = self.encoded_size.load() as usize;
        let words = self.encoded_prefixes.iter().take(encoded_size.div_ceil(8));
        let encoded: Vec<u8> = words.flat_map(|word| word.load().to_ne_bytes()).take(encoded_size).collect();
        if checksum(opened_at, server_state, &encoded) != expected_checksum {
            return None;
        }
        let mut prefixes = Vec::new();
        let mut rest = &encoded[..];
        while let Some((&length, after_length)) = rest.split_first() {
            let (prefix, after_prefix) = after_length.split_at_checked(length.into())?;
            prefixes.push(prefix.to_vec());
            rest = after_prefix;
        }
        Some(Coverage { opened_at, server_state, prefixes })
    }
}

fn checksum(opened_at: Instant, server_state: u64, encoded_prefixes: &[u8]) -> u64 {
    xxh3_64(bytemuck::bytes_of(&[opened_at.to_bits(), server_state, xxh3_64(encoded_prefixes)]))
}
