//! One slice of a blocking wait. Each empty reply proves the link, so a dead one is found within a slice
//! and a read timeout.

use std::time::{Duration, Instant};

use super::{Client, Conditions, Parcel, Replies};
use crate::resp::encode;
use crate::routing::Place;
use crate::system::millis;

/// Signals are handled between slices.
const LONGEST_SLICE: Duration = Duration::from_secs(1);
/// An idle Redis looks at its blocked clients only ten times a second.
const LEAST_PATIENCE: Duration = Duration::from_millis(200);

impl Client {
    pub fn longest_slice(&self) -> Duration {
        self.options().heartbeat.min(LONGEST_SLICE)
    }

    /// Sends a command that asks the server to wait for at most `slice`.
    pub fn block(&self, place: Place, words: &[&[u8]], is_read: bool, slice: Duration) -> Replies {
        let wire = encode::packed(words);
        let deadline = Instant::now() + slice + self.options().read_timeout.max(LEAST_PATIENCE);
        let conditions = Conditions { blocks: true, ..Conditions::until(deadline) };
        let mut replies = Replies::default();
        self.send(&wire, &[Parcel::new(0..wire.len(), place, is_read)], conditions, &mut replies);
        replies
    }
}

/// Never 0, which means for ever.
pub fn block_millis(slice: Duration) -> i64 {
    millis(slice).max(1)
}

/// With half a millisecond more, so that no server rounds it down to 0.
pub fn block_seconds(slice: Duration) -> Vec<u8> {
    let millis = block_millis(slice);
    format!("{}.{:03}5", millis / 1000, millis % 1000).into_bytes()
}
