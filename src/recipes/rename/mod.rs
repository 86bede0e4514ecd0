//! Renames and copies that never lose a key: within a shard, and across two by the journalled move.

mod journal;
pub mod key_move;
mod local;
mod recover;
mod scripts;

use std::time::Instant;

pub use journal::{End, HELD, JournalEntry, LEAVING, Purpose};
use key_move::{Dump, KeyMove, Outcome};
pub use local::LocalRename;
pub use recover::{recover, settle_all};

use crate::error::{Error, Result};
use crate::exec::{Calls, Client};
use crate::resp::{ErrorCode, ErrorLine, Reply};

/// False if the destination exists and `is_nx` keeps it.
pub fn rename_across(client: &Client, source: End, target: End, is_nx: bool, deadline: Instant) -> Result<bool> {
    let purpose = if is_nx { Purpose::RenameNx } else { Purpose::Rename };
    let mut moves = [KeyMove::start(JournalEntry::new(client, purpose, source, target, deadline)?)];
    key_move::run(client, &mut moves, deadline);
    let [KeyMove { entry, result, mut abandoned, .. }] = moves;
    // Only these two shards are known to be answering.
    let shards = [&entry.source, &entry.target].map(|end| client.topology.name(end.place));
    abandoned.retain(|other| {
        [&other.source, &other.target].iter().all(|end| shards.contains(&client.topology.name(end.place)))
    });
    if result.is_ok() {
        // What cannot be settled now stays journalled for the next move.
        key_move::run(client, &mut abandoned.into_iter().map(KeyMove::settle).collect::<Vec<_>>(), deadline);
    }
    match result? {
        Outcome::Moved | Outcome::MovedByAnother => Ok(true),
        Outcome::Exists => Ok(false),
        Outcome::Missing => Err(Error::from_reply(shards[0].clone(), ErrorLine(b"ERR no such key"))),
        Outcome::TooLarge(size) => Err(key_move::too_large(client, &entry.source.key, size)),
        Outcome::Parked(name) => {
            Err(Error::refused(format!("the key was not renamed; {}", key_move::parked_remark(&name))))
        }
        Outcome::Restored | Outcome::Gone | Outcome::Busy(_) | Outcome::Foreign => {
            Err(Error::refused("the key was not renamed: the move took so long that another client undid it"))
        }
    }
}

/// False if the source is missing, or the destination exists and is not to be replaced.
pub fn copy_across(client: &Client, source: &End, target: &End, replaces: bool, deadline: Instant) -> Result<bool> {
    let limit = key_move::most_bytes(client).to_string();
    let keys: [&[u8]; 2] = [&source.key, &source.key];
    let fetched =
        Calls::default().script(source.place, &scripts::FETCH, &keys, &[limit.as_bytes()]).run_one(client, deadline);
    // The script only reads.
    let fetched = fetched.map_err(|error| error.with_known_outcome("nothing was copied"))?;
    let [word, first, second] = Reply(&fetched).fields();
    if word.is("large") {
        return Err(key_move::too_large(client, &source.key, first.int().unwrap_or_default()));
    }
    if !word.is("value") {
        return Ok(false);
    }
    let dump = Dump::new(first, second);
    drop(fetched);
    let ttl = dump.ttl();
    let words: [&[u8]; 5] = [b"RESTORE", &target.key, ttl.as_bytes(), &dump.dump, b"REPLACE"];
    match Calls::default().write(target.place, &words[..4 + usize::from(replaces)]).run_one(client, deadline) {
        Err(error) if error.code() == Some(ErrorCode::KeyExists) => Ok(false),
        restored => restored.map(|_| true),
    }
}
