//! Finds the end of a reply in a growing buffer, checking it on the way.

use smallvec::SmallVec;

use super::{Number, number_line, short_bulk};

/// Arrays may nest this deep. Building PHP values recurses, also on a Fiber's small stack.
pub const MAX_DEPTH: usize = 128;
const LONGEST_LINE: usize = 1 << 20;
/// Redis cannot send more in one string, and no PHP array holds more elements.
const LONGEST_BULK: i64 = u32::MAX as i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanError {
    Malformed,
    TooDeep,
    TooLarge,
}

/// Resumes where it stopped, so a reply costs one pass however it is fragmented.
#[derive(Default)]
pub struct Scanner {
    scanned: usize,
    /// Elements still to come in each open array.
    open: SmallVec<[usize; 4]>,
    missing: usize,
}

impl Scanner {
    /// The length of the reply at the start of `bytes`, once it is whole. What the reply will take as
    /// PHP values is deducted from `room` as its headers arrive, before its body is buffered.
    #[inline(always)]
    pub fn scan(&mut self, bytes: &[u8], room: &mut usize) -> Result<Option<usize>, ScanError> {
        self.missing = 0;
        match short_bulk(bytes) {
            Some((body, rest)) => {
                *room = room.checked_sub(string_cost(body.len())).ok_or(ScanError::TooLarge)?;
                Ok(Some(bytes.len() - rest.len()))
            }
            None => self.scan_any(bytes, room),
        }
    }

    /// Passes a run of short strings in an array, short of its last element.
    #[inline(always)]
    fn skip_short_bulks(&mut self, bytes: &[u8], room: &mut usize) -> Result<(), ScanError> {
        let (Some(open), Some(mut rest)) = (self.open.last_mut(), bytes.get(self.scanned..)) else { return Ok(()) };
        let (mut left, mut cost) = (*open, 0);
        while left > 1
            && let Some((body, after)) = short_bulk(rest)
        {
            (rest, left, cost) = (after, left - 1, cost + string_cost(body.len()));
        }
        *room = room.checked_sub(cost).ok_or(ScanError::TooLarge)?;
        (*open, self.scanned) = (left, bytes.len() - rest.len());
        Ok(())
    }

    fn scan_any(&mut self, bytes: &[u8], room: &mut usize) -> Result<Option<usize>, ScanError> {
        loop {
            self.skip_short_bulks(bytes, room)?;
            let Some((&marker, rest)) = bytes.get(self.scanned..).and_then(<[u8]>::split_first) else {
                return Ok(None);
            };
            let (length, cost, elements) = if matches!(marker, b'+' | b'-') {
                match memchr::memmem::find(rest, b"\r\n") {
                    Some(end) => (end + 2, string_cost(end), 0),
                    None if rest.len() > LONGEST_LINE => return Err(ScanError::Malformed),
                    None => return Ok(None),
                }
            } else {
                match (marker, number_line(rest)) {
                    (b':' | b'$' | b'*', Number::Partial) => return Ok(None),
                    (b':', Number::Whole(_, line)) | (b'$' | b'*', Number::Whole(-1, line)) => (line, 0, 0),
                    (b'$', Number::Whole(size @ 0..=LONGEST_BULK, line)) => {
                        let (end, cost) = (line + size as usize, string_cost(size as usize));
                        match rest.get(end..end + 2) {
                            Some(b"\r\n") => (end + 2, cost, 0),
                            Some(_) => return Err(ScanError::Malformed),
                            None if cost > *room => return Err(ScanError::TooLarge),
                            None => {
                                self.missing = end + 2 - rest.len();
                                return Ok(None);
                            }
                        }
                    }
                    (b'*', Number::Whole(count @ 0..=LONGEST_BULK, line)) => {
                        (line, array_cost(count as usize), count as usize)
                    }
                    (b'$' | b'*', Number::Whole(1.., _)) => return Err(ScanError::TooLarge),
                    _ => return Err(ScanError::Malformed),
                }
            };
            *room = room.checked_sub(cost).ok_or(ScanError::TooLarge)?;
            self.scanned += 1 + length;
            if elements > 0 {
                if self.open.len() == MAX_DEPTH {
                    return Err(ScanError::TooDeep);
                }
                self.open.push(elements);
            } else if self.close_element() {
                return Ok(Some(std::mem::take(&mut self.scanned)));
            }
        }
    }

    /// Bytes that are known to be on their way.
    pub fn missing(&self) -> usize {
        self.missing
    }

    /// True when that element was the reply's last.
    #[inline(always)]
    fn close_element(&mut self) -> bool {
        while let Some(left) = self.open.last_mut() {
            *left -= 1;
            if *left > 0 {
                return false;
            }
            self.open.pop();
        }
        true
    }
}

/// An upper bound on what PHP's allocator takes: size classes, then pages within 2 MiB chunks, then whole pages.
#[inline(always)]
fn allocation(size: usize) -> usize {
    const PAGE: usize = 4096;
    const CHUNK_PAGES: usize = 512;
    match size.div_ceil(PAGE) {
        _ if size <= 64 => size.next_multiple_of(8),
        _ if size <= 3072 => size + size / 4,
        pages @ ..CHUNK_PAGES => CHUNK_PAGES * PAGE / ((CHUNK_PAGES - 1) / pages),
        pages => pages * PAGE,
    }
}

#[inline(always)]
fn string_cost(length: usize) -> usize {
    allocation(length + 25)
}

fn array_cost(count: usize) -> usize {
    // Lists take 16 bytes an element since PHP 8.2 and 32 before; maps take 40 for a pair.
    const ELEMENT: usize = if cfg!(php82) { 20 } else { 32 };
    56 + allocation(count.next_power_of_two().max(16) * ELEMENT + 8)
}
