//! Finds a command's keys and its timeout among its arguments. Positions count from the first argument.

use std::iter::StepBy;
use std::ops::Range;

/// The words of a command after its name.
pub trait Words<'a>: Copy {
    fn count(self) -> usize;
    /// Empty past the end.
    fn at(self, position: usize) -> &'a [u8];

    fn is(self, position: usize, word: &str) -> bool {
        self.at(position).eq_ignore_ascii_case(word.as_bytes())
    }

    /// The positions of the options from `start` on that are one of `wanted`. The values of other options are
    /// passed over, since a group or a password may be called "STREAMS" or "KEYS".
    fn options(self, start: usize, wanted: &[&str]) -> impl Iterator<Item = usize> {
        let is_one_of = move |at: usize, names: &[&str]| names.iter().any(|name| self.is(at, name));
        let next = move |&at: &usize| match at {
            _ if is_one_of(at, &["STREAMS", "KEYS"]) => None,
            _ if is_one_of(at, &["GROUP", "AUTH2", "LIMIT"]) => Some(at + 3),
            _ if is_one_of(at, &["AUTH", "BY", "GET", "STORE", "STOREDIST"]) => Some(at + 2),
            _ => Some(at + 1),
        };
        let options = std::iter::successors(Some(start), next).take_while(move |at| at + 1 < self.count());
        options.filter(move |&at| is_one_of(at, wanted))
    }
}

impl<'a> Words<'a> for &[&'a [u8]] {
    fn count(self) -> usize {
        self.len()
    }

    fn at(self, position: usize) -> &'a [u8] {
        self.get(position).copied().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    First,
    /// The first argument is a channel, which is placed and prefixed like a key, but holds no data.
    Channel,
    Second,
    FirstTwo,
    All,
    AllButFirst,
    AllButLast,
    /// Each is followed by its value.
    Pairs,
    /// After their number, which has this position.
    CountedAt(u8),
    CountedPairs,
    FirstAndCounted,
    /// The first, and the value of the last STORE or STOREDIST option.
    FirstAndStore {
        options_at: u8,
    },
    /// Like `FirstAndStore`, and it reads more keys by the patterns after BY and GET.
    Sort,
    /// The first half of what follows STREAMS.
    Streams,
    /// The third; or if that is empty, all that follows KEYS.
    Migrate,
}

pub type KeyPositions = std::iter::Chain<StepBy<Range<usize>>, StepBy<Range<usize>>>;

impl Keys {
    pub fn positions<'a>(self, words: impl Words<'a>) -> KeyPositions {
        let count = words.count();
        let counted = |at: usize, width: usize| {
            let number = str::from_utf8(words.at(at)).ok().and_then(|text| text.parse::<usize>().ok());
            at + 1..at + 1 + number.unwrap_or(0).min(count) * width
        };
        let stored = |start| words.options(start, &["STORE", "STOREDIST"]).last().map_or(0..0, |at| at + 1..at + 2);
        let after = |start, option| words.options(start, &[option]).next().map_or(count, |at| at + 1);
        let (leading, others) = match self {
            Self::None => (0, 0..0),
            Self::First | Self::Channel => (1, 0..0),
            Self::Second => (0, 1..2),
            Self::FirstTwo => (2, 0..0),
            Self::All | Self::Pairs => (0, 0..count),
            Self::AllButFirst => (0, 1..count),
            Self::AllButLast => (0, 0..count.saturating_sub(1)),
            Self::CountedAt(at) => (0, counted(at.into(), 1)),
            Self::CountedPairs => (0, counted(0, 2)),
            Self::FirstAndCounted => (1, counted(1, 1)),
            Self::FirstAndStore { options_at } => (1, stored(options_at.into())),
            Self::Sort => (1, stored(1)),
            Self::Streams => (0, after(0, "STREAMS")..after(0, "STREAMS").midpoint(count)),
            Self::Migrate if words.at(2).is_empty() => (0, after(5, "KEYS")..count),
            Self::Migrate => (0, 2..3),
        };
        let given = |range: Range<usize>| (range.start..range.end.min(count)).step_by(self.width());
        given(0..leading).chain(given(others))
    }

    /// How many arguments belong to each key.
    pub fn width(self) -> usize {
        if matches!(self, Self::Pairs | Self::CountedPairs) { 2 } else { 1 }
    }

    /// The patterns by which it reads keys that it does not name.
    pub fn patterns<'a>(self, words: impl Words<'a>) -> impl Iterator<Item = &'a [u8]> {
        let start = if self == Self::Sort { 1 } else { words.count() };
        words.options(start, &["BY", "GET"]).map(move |at| words.at(at + 1)).filter(|pattern| pattern.contains(&b'*'))
    }
}

/// Which argument says how long the server may wait, and in what unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    FirstSeconds,
    LastSeconds,
    /// After the option BLOCK. Without it the command does not wait.
    BlockMillis,
    /// The last. The arguments before it are the numbers of acknowledgements to wait for.
    AckMillis,
}

impl Timeout {
    pub fn position<'a>(self, words: impl Words<'a>) -> Option<usize> {
        match self {
            Self::FirstSeconds => (words.count() > 0).then_some(0),
            Self::LastSeconds | Self::AckMillis => words.count().checked_sub(1),
            Self::BlockMillis => words.options(0, &["BLOCK"]).last().map(|at| at + 1),
        }
    }

    pub fn units_per_second(self) -> u32 {
        if matches!(self, Self::FirstSeconds | Self::LastSeconds) { 1 } else { 1000 }
    }
}
