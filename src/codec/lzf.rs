//! A bare LZF stream, which does not state its expanded size.

pub fn compress(bytes: &[u8]) -> Option<Vec<u8>> {
    // It needs at least one byte, and looks at two before it checks the length.
    if let [] | [_] = bytes {
        return bytes.first().map(|&only| vec![0, only]);
    }
    // Input that does not shrink grows by one byte in 32.
    let mut packed = vec![0; bytes.len() + bytes.len() / 25 + 128];
    let (length, room) = (bytes.len().try_into().ok()?, packed.len().try_into().ok()?);
    // SAFETY: each pointer is to as many bytes as the length beside it says, and the two do not overlap.
    let written = unsafe { lzf_sys::lzf_compress(bytes.as_ptr().cast(), length, packed.as_mut_ptr().cast(), room) };
    packed.truncate(written as usize);
    (written > 0).then_some(packed)
}

/// Adds up the stream's literal runs and back references. `None` if it is not a whole stream.
pub fn expanded_size(mut stream: &[u8]) -> Option<usize> {
    let mut size = 0;
    while let Some((&control, rest)) = stream.split_first() {
        let (length, low_distance, rest) = match (control >> 5, rest) {
            (0, _) => (usize::from(control) + 1, None, rest.get(usize::from(control) + 1..)?),
            (7, [more, low, rest @ ..]) => (9 + usize::from(*more), Some(*low), rest),
            (short @ 1..7, [low, rest @ ..]) => (2 + usize::from(short), Some(*low), rest),
            _ => return None,
        };
        if low_distance.is_some_and(|low| usize::from(u16::from_be_bytes([control & 0x1f, low])) >= size) {
            return None;
        }
        (size, stream) = (size + length, rest);
    }
    (size > 0).then_some(size)
}

/// `stream` must have passed `expanded_size`.
pub fn expand(stream: &[u8], into: &mut [u8]) -> Option<usize> {
    let (length, room) = (stream.len().try_into().ok().filter(|&length| length > 0)?, into.len().try_into().ok()?);
    // SAFETY: as in `compress`. The library checks both bounds, once it has read the first byte.
    Some(unsafe { lzf_sys::lzf_decompress(stream.as_ptr().cast(), length, into.as_mut_ptr().cast(), room) } as usize)
}
