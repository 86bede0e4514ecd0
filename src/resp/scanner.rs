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

/// The memory that the parts of a reply will take once the caller has made values of them.
pub struct Prices {
    /// By length. A table, because most of any reply is such strings.
    pub short_strings: [u8; 100],
    pub string: fn(usize) -> usize,
    /// For the array itself, by the number of its elements.
    pub array: fn(usize) -> usize,
}

impl Prices {
    /// For a caller that keeps the bytes as they are.
    pub const FLAT: Self = Self { short_strings: [100; 100], string: |length| length, array: |count| count };
}

/// Resumes where it stopped, so a reply costs one pass however it is fragmented.
pub struct Scanner {
    prices: &'static Prices,
    scanned: usize,
    /// Elements still to come in each open array.
    open: SmallVec<[usize; 4]>,
    missing: usize,
}

impl Scanner {
    pub fn new(prices: &'static Prices) -> Self {
        Self { prices, scanned: 0, open: SmallVec::new(), missing: 0 }
    }

    /// The length of the reply at the start of `bytes`, once it is whole. Its price is
    /// deducted from `room` as its headers arrive, before its body is buffered.
    #[inline(always)]
    pub fn scan(&mut self, bytes: &[u8], room: &mut usize) -> Result<Option<usize>, ScanError> {
        self.missing = 0;
        match short_bulk(bytes) {
            Some((body, rest)) => {
                *room =
                    room.checked_sub(usize::from(self.prices.short_strings[body.len()])).ok_or(ScanError::TooLarge)?;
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
            (rest, left, cost) = (after, left - 1, cost + usize::from(self.prices.short_strings[body.len()]));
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
                    Some(end) => (end + 2, (self.prices.string)(end), 0),
                    None if rest.len() > LONGEST_LINE => return Err(ScanError::Malformed),
                    None => return Ok(None),
                }
            } else {
                match (marker, number_line(rest)) {
                    (b':' | b'$' | b'*', Number::Partial) => return Ok(None),
                    (b':', Number::Whole(_, line)) | (b'$' | b'*', Number::Whole(-1, line)) => (line, 0, 0),
                    (b'$', Number::Whole(size @ 0..=LONGEST_BULK, line)) => {
                        let (end, cost) = (line + size as usize, (self.prices.string)(size as usize));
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
                        (line, (self.prices.array)(count as usize), count as usize)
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
