//! Renames and copies that never lose a key: within a shard, and across two by the journalled move.

mod entry;
mod local;
mod recover;
mod scripts;
pub mod transfer;

use std::time::Instant;

pub use entry::{End, Entry, HELD, LEAVING, Purpose};
pub use local::LocalRename;
pub use recover::{recover, settle_all};
use transfer::{Cargo, Outcome, Transfer};

use crate::error::{Error, Kind, Result};
use crate::exec::{Calls, Client};
use crate::resp::Reply;

/// False if the destination exists and `is_nx` keeps it.
pub fn rename_across(client: &Client, source: End, target: End, is_nx: bool, deadline: Instant) -> Result<bool> {
    let purpose = if is_nx { Purpose::RenameNx } else { Purpose::Rename };
    let mut moves = [Transfer::start(Entry::new(client, purpose, source, target, deadline)?)];
    transfer::run(client, &mut moves, deadline);
    let [Transfer { entry, result, mut abandoned, .. }] = moves;
    // Only these two shards are known to be answering.
    let shards = [&entry.source, &entry.target].map(|end| client.topology.name(end.place));
    abandoned.retain(|other| {
        [&other.source, &other.target].iter().all(|end| shards.contains(&client.topology.name(end.place)))
    });
    if result.is_ok() {
        // What cannot be settled now stays journalled for the next move.
        transfer::run(client, &mut abandoned.into_iter().map(Transfer::settle).collect::<Vec<_>>(), deadline);
    }
    match result? {
        Outcome::Moved | Outcome::MovedByAnother => Ok(true),
        Outcome::Exists => Ok(false),
        Outcome::Missing => Err(Error::new(Kind::Server, "ERR no such key")),
        Outcome::TooLarge(size) => Err(transfer::too_large(client, &entry.source.key, size)),
        Outcome::Parked(name) => {
            Err(Error::refused(format!("the key was not renamed; {}", transfer::parked_remark(&name))))
        }
        Outcome::Restored | Outcome::Gone | Outcome::Busy(_) | Outcome::Foreign => {
            Err(Error::refused("the key was not renamed: the move took so long that another client undid it"))
        }
    }
}

/// False if the source is missing, or the destination exists and is not to be replaced.
pub fn copy_across(client: &Client, source: &End, target: &End, replaces: bool, deadline: Instant) -> Result<bool> {
    let limit = transfer::most_bytes(client).to_string();
    let keys: [&[u8]; 2] = [&source.key, &source.key];
    let fetched =
        Calls::default().script(source.place, &scripts::FETCH, &keys, &[limit.as_bytes()]).run_one(client, deadline);
    // The script only reads.
    let fetched = fetched.map_err(|error| transfer::known(&error, "nothing was copied"))?;
    let [word, first, second] = Reply(&fetched).fields();
    if word.is("large") {
        return Err(transfer::too_large(client, &source.key, first.int().unwrap_or_default()));
    }
    if !word.is("value") {
        return Ok(false);
    }
    let cargo = Cargo::new(first, second);
    drop(fetched);
    let ttl = cargo.ttl();
    let words: [&[u8]; 5] = [b"RESTORE", &target.key, ttl.as_bytes(), &cargo.dump, b"REPLACE"];
    match Calls::default().write(target.place, &words[..4 + usize::from(replaces)]).run_one(client, deadline) {
        Err(error) if error.message().starts_with("BUSYKEY") => Ok(false),
        restored => restored.map(|_| true),
    }
}
