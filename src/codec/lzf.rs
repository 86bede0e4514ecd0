//! phpredis's LZF format: a bare stream, which does not state its expanded size.

/// The stack that liblzf needs to compress. Its hash table alone takes 256 kB there.
const STACK_SIZE: usize = 320 << 10;

pub fn compress(bytes: &[u8]) -> Option<Vec<u8>> {
    // liblzf needs at least one byte, and reads two before it checks the length. So one byte is encoded here.
    if let [] | [_] = bytes {
        return bytes.first().map(|&only| vec![0, only]);
    }
    // Input that does not shrink grows by one byte in 32.
    let mut packed = vec![0; bytes.len() + bytes.len() / 25 + 128];
    let length = bytes.len().try_into().ok()?;
    let capacity = packed.len().try_into().ok()?;
    let written = with_enough_stack(|| {
        // SAFETY: `bytes` has `length` bytes and `packed` has `capacity` bytes, and the two buffers do not overlap.
        unsafe { lzf_sys::lzf_compress(bytes.as_ptr().cast(), length, packed.as_mut_ptr().cast(), capacity) }
    });
    packed.truncate(written as usize);
    (written > 0).then_some(packed)
}

/// Runs the work on a new stack if the thread's own is too small. musl gives a thread only 128 kB.
fn with_enough_stack<T>(work: impl FnOnce() -> T) -> T {
    thread_local! {
        static IS_MAIN_THREAD: bool = rustix::thread::gettid() == rustix::process::getpid();
    }
    // The main thread's stack grows on demand, and musl reports only its present size.
    if IS_MAIN_THREAD.with(bool::clone) { work() } else { stacker::maybe_grow(STACK_SIZE, STACK_SIZE, work) }
}

/// Adds up the lengths of the stream's literal runs and back references. Returns `None` if the stream is empty or
/// truncated, or refers to bytes before its start.
pub fn expanded_size(mut stream: &[u8]) -> Option<usize> {
    let mut size = 0;
    while let Some((&control, rest)) = stream.split_first() {
        // The top three bits are 0 for a literal run. Otherwise they start the length of a back reference.
        let (length, low_distance, rest) = match (control >> 5, rest) {
            (0, _) => (usize::from(control) + 1, None, rest.get(usize::from(control) + 1..)?),
            (7, [more, low, rest @ ..]) => (9 + usize::from(*more), Some(*low), rest),
            (short @ 1..7, [low, rest @ ..]) => (2 + usize::from(short), Some(*low), rest),
            _ => return None,
        };
        if low_distance.is_some_and(|low| usize::from(u16::from_be_bytes([control & 0x1f, low])) >= size) {
            return None;
        }
        size += length;
        stream = rest;
    }
    (size > 0).then_some(size)
}

/// Returns the number of bytes written. `stream` must have been accepted by `expanded_size`.
pub fn expand(stream: &[u8], into: &mut [u8]) -> Option<usize> {
    let length = stream.len().try_into().ok().filter(|&length| length > 0)?;
    let capacity = into.len().try_into().ok()?;
    // SAFETY: `stream` has `length` bytes and `into` has `capacity` bytes, and the two buffers do not overlap. liblzf
    // checks both bounds, except for the first input byte, which exists because `length` is not zero.
    let written =
        unsafe { lzf_sys::lzf_decompress(stream.as_ptr().cast(), length, into.as_mut_ptr().cast(), capacity) };
    Some(written as usize)
}
