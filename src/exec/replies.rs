//! The results of a call: spans of the buffers that the replies were read into.

use smallvec::SmallVec;

use crate::error::Result;
use crate::resp::Reply;

#[derive(Clone, Copy, Default)]
pub struct Span {
    buffer: u32,
    start: usize,
    end: usize,
}

#[derive(Default)]
pub struct Replies {
    buffers: SmallVec<[Vec<u8>; 1]>,
    pub results: Vec<Result<Span>>,
    /// A signal arrived while a blocking command waited.
    pub signalled: bool,
}

impl Replies {
    #[inline(always)]
    pub fn at(&self, span: Span) -> Reply<'_> {
        Reply(
            self.buffers
                .get(span.buffer as usize)
                .and_then(|buffer| buffer.get(span.start..span.end))
                .unwrap_or_default(),
        )
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Result<Reply<'_>> {
        self.results[index].clone().map(|span| self.at(span))
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<Reply<'_>>> {
        (0..self.results.len()).map(|index| self.get(index))
    }

    /// Takes a buffer, and returns the span of all of it.
    pub fn keep(&mut self, buffer: Vec<u8>) -> Span {
        let span = Span { buffer: self.buffers.len() as u32, start: 0, end: buffer.len() };
        self.buffers.push(buffer);
        span
    }
}

impl Span {
    /// The span of `inner`, where `outer` is the reply at this span and holds it.
    pub fn narrowed(self, outer: Reply<'_>, inner: Reply<'_>) -> Self {
        let start = inner.0.as_ptr().addr().saturating_sub(outer.0.as_ptr().addr());
        self.part(start, start + inner.0.len())
    }

    /// Offsets count from the start of this span.
    pub fn part(self, start: usize, end: usize) -> Self {
        Self { start: self.start + start, end: self.start + end, ..self }
    }
}
