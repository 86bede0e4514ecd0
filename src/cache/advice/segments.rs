//! Splits a key into segments, and tells what their words suggest.

/// The most bytes of a group's prefix.
pub const LONGEST_PREFIX: usize = 55;
const MOST_SEGMENTS: usize = 6;
/// Session ids have at least this many characters.
const SHORTEST_TOKEN: usize = 26;

/// A kind of key that must not be cached, since a read of it decides a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    Lock,
    Session,
    Limiter,
}

const HAZARD_WORDS: [(Hazard, &str); 3] = [
    (Hazard::Lock, "lock locks locked mutex redlock semaphore"),
    (Hazard::Session, "phpsessid sess session sessions"),
    (Hazard::Limiter, "funnel limit limiter limits ratelimit ratelimiter throttle"),
];

fn is_separator(byte: u8) -> bool {
    matches!(byte, b':' | b'_' | b'-' | b'.' | b'/' | b'|')
}

/// Returns false for a byte that a list of prefixes in php.ini could not hold as it is.
fn fits_in_ini(byte: u8) -> bool {
    byte.is_ascii_graphic() && !matches!(byte, b',' | b'"' | b'$' | b'\\' | b'*')
}

/// Returns the prefixes of the key's groups, shortest first. Each ends with the separators after a segment.
///
/// A key may start with a long or odd salt, which has no such end. Its group is then as much of the salt as can be
/// used.
pub fn prefixes_of(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    let usable = key.iter().take(LONGEST_PREFIX).take_while(|&&byte| fits_in_ini(byte)).count();
    let is_end =
        move |&end: &usize| is_separator(key[end - 1]) && key.get(end).is_some_and(|&next| !is_separator(next));
    let mut ends = (1..=usable).filter(is_end).take(MOST_SEGMENTS).peekable();
    let end_of_salt = (ends.peek().is_none() && (1..key.len()).contains(&usable)).then_some(usable);
    ends.chain(end_of_salt).map(|end| &key[..end])
}

/// Returns the prefix without its last segment, and that segment without its separators.
pub fn split_last(prefix: &[u8]) -> (&[u8], &[u8]) {
    let end = prefix.iter().rposition(|&byte| !is_separator(byte)).map_or(0, |last| last + 1);
    let start = prefix[..end].iter().rposition(|&byte| is_separator(byte)).map_or(0, |separator| separator + 1);
    (&prefix[..start], &prefix[start..end])
}

/// Returns what the last segment of the prefix names, as in `app:lock:`.
pub fn hazard_named_by(prefix: &[u8]) -> Option<Hazard> {
    let (_, segment) = split_last(prefix);
    let is_named = |words: &str| words.split(' ').any(|word| word.as_bytes().eq_ignore_ascii_case(segment));
    HAZARD_WORDS.iter().find(|(_, words)| is_named(words)).map(|&(hazard, _)| hazard)
}

/// Returns whether the key's last segment looks like a random session id. A digest in hex does not.
pub fn ends_in_token(key: &[u8]) -> bool {
    let (_, segment) = split_last(key);
    segment.len() >= SHORTEST_TOKEN
        && segment.iter().all(u8::is_ascii_alphanumeric)
        && !segment.iter().all(u8::is_ascii_hexdigit)
}
