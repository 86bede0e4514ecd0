//! Tells from the source of a script with no keys whether it can run on several shards.
//!
//! Such a script gives no hint of where its data is. Run on one shard, a script that deletes by pattern would do part
//! of its job. Run on all, a script that writes a key by name would leave copies. So the commands that it calls decide:
//!
//! - If none of them reads data, one shard runs the script.
//! - If they only list, count, expire or delete keys, every shard runs it on its own keys.
//! - Any other script is refused, and so is one whose commands are not plain in its source.
//!
//! The same holds for a script that has keys and also lists keys, as one does that takes its pattern in `KEYS[1]`.

use crate::command::Merge;
use crate::command::lua::{self, words};
use crate::error::{Error, ErrorKind, Result};
use crate::resp::ErrorLine;
use crate::system::BoundedCache;

const NEED_NO_DATA: [&str; 3] = ["PING", "ECHO", "TIME"];
const LIST_KEYS: [&str; 3] = ["SCAN", "KEYS", "DBSIZE"];
/// These change only a key that exists, so they do nothing on a shard that lacks it.
const REMOVE_KEYS: [&str; 6] = ["DEL", "UNLINK", "EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT"];
/// A shard that lacks the key would give a wrong answer to these, so the script must also list its keys.
const INSPECT_KEYS: [&str; 3] = ["TYPE", "TTL", "PTTL"];
/// These see or change only their own shard's share of the keys.
const COVER_ALL_KEYS: [&str; 6] = ["SCAN", "KEYS", "DBSIZE", "RANDOMKEY", "FLUSHDB", "FLUSHALL"];

/// What this process has found in the scripts that it has loaded or run, by their SHA-1.
static KNOWN_SCRIPTS: BoundedCache<Vec<u8>, Analysis> = BoundedCache::empty();

#[derive(Clone)]
struct Analysis {
    /// Where the script runs if its keys do not decide. The error is the reason for a refusal.
    reach: std::result::Result<Reach, String>,
    /// Whether the script calls one of `COVER_ALL_KEYS`.
    covers_all_keys: bool,
}

/// Where a script runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    AnyShard,
    EveryShard { merge: Merge, writes: bool },
}

/// Notes a script's source, for a later EVALSHA.
pub fn remember(source: &[u8]) {
    analysis_of(b"EVAL", source);
}

/// Returns `None` for a function, and for a hash whose source this process has not seen.
fn analysis_of(name: &[u8], script: &[u8]) -> Option<Analysis> {
    if !matches!(name, b"EVAL" | b"EVAL_RO") {
        return KNOWN_SCRIPTS.get(&script.to_ascii_lowercase());
    }
    let source = String::from_utf8_lossy(script);
    Some(KNOWN_SCRIPTS.get_or_build(redis::Script::new(&source).get_hash().into(), |_| Analysis {
        reach: analyze(&source),
        covers_all_keys: lua::calls(&source).flatten().any(|call| COVER_ALL_KEYS.contains(&call.command.as_str())),
    }))
}

/// Returns whether the script is known to list or flush keys, so that the keys that it names do not tell where it
/// works.
pub fn covers_all_keys(name: &[u8], script: &[u8]) -> bool {
    analysis_of(name, script).is_some_and(|analysis| analysis.covers_all_keys)
}

/// Returns where the command `name` runs, whose first argument is a script's source, its hash or a function's name.
pub fn reach_of(name: &[u8], script: &[u8]) -> Result<Reach> {
    let reach = if name.starts_with(b"FCALL") {
        Err("a function's source cannot be seen".to_owned())
    } else {
        // Clients answer this reply with EVAL or SCRIPT LOAD, which show the source.
        let unknown = || Error::from_reply(String::new(), ErrorLine(b"NOSCRIPT No matching script. Please use EVAL."));
        analysis_of(name, script).ok_or_else(unknown)?.reach
    };
    reach.map_err(|why| {
        let problem = "a script that has no keys, or lists keys, cannot run on an alias with several shards";
        Error::new(
            ErrorKind::CrossShard,
            format!("{problem} if {why}; nothing was sent: give its keys a common {{tag}}"),
        )
    })
}

pub(super) fn analyze(source: &str) -> std::result::Result<Reach, String> {
    let commands = lua::calls(source).map(|call| Some(call?.command)).collect::<Option<Vec<_>>>();
    let commands = commands.ok_or("the commands that it calls are not plain in its source")?;
    let calls_any = |list: &[&str]| commands.iter().any(|command| list.contains(&command.as_str()));
    let lists_keys = calls_any(&["SCAN", "KEYS"]);
    let is_allowed = |command: &str| {
        [&NEED_NO_DATA[..], &LIST_KEYS, &REMOVE_KEYS].iter().any(|list| list.contains(&command))
            || (lists_keys && INSPECT_KEYS.contains(&command))
    };
    if let Some(command) = commands.iter().find(|command| !is_allowed(command)) {
        return Err(format!("it calls {command}"));
    }
    if calls_any(&["SCAN"]) && !words(source).any(|(word, _)| word == "repeat" || word == "while") {
        return Err("it leaves the cursor of its SCAN to the caller".to_owned());
    }
    let writes = calls_any(&REMOVE_KEYS);
    if !writes && !calls_any(&LIST_KEYS) {
        return Ok(Reach::AnyShard);
    }
    if writes && commands.iter().filter(|command| LIST_KEYS.contains(&command.as_str())).count() > 1 {
        return Err("it lists keys twice, so that one list may decide about the other".to_owned());
    }
    let returned = || words(source).filter(|(word, _)| *word == "return").map(|(_, rest)| rest);
    let adds_up = returned().all(is_count_or_list) && !returned().all(is_constant);
    Ok(Reach::EveryShard { merge: if adds_up { Merge::Total } else { Merge::Identical }, writes })
}

/// Returns whether the source after a `return` is a number, a string, a boolean or nothing.
fn is_constant(returned: &str) -> bool {
    let returned = returned.trim_start();
    match words(returned).next() {
        Some((word, rest)) if returned.starts_with(word) => {
            let is_literal = ["true", "false", "nil", "end"].contains(&word) || word.parse::<u64>().is_ok();
            is_literal && !rest.trim_start().starts_with(['+', '*'])
        }
        _ => returned.is_empty() || returned.starts_with(['"', '\'', ';']),
    }
}

/// Returns whether the source after a `return` is a variable, its length or one call of a command. The shards' values
/// of any other expression, such as a comparison, do not add up.
fn is_count_or_list(returned: &str) -> bool {
    let returned = returned.trim_start().trim_start_matches('#');
    let Some((word, mut rest)) = words(returned).next().filter(|(word, _)| returned.starts_with(word)) else {
        return false;
    };
    if word == "redis" || word == "server" {
        rest = after_arguments(rest);
    }
    let rest = rest.trim_start();
    let is_next = |keyword: &str| rest.starts_with(keyword);
    let is_last = rest.is_empty() || ["end", "else", ";", "--"].into_iter().any(is_next);
    is_last && (word == "0" || !word.starts_with(|letter: char| letter.is_ascii_digit())) && word != "true"
}

/// Skips past the bracket that closes the first one.
fn after_arguments(source: &str) -> &str {
    let mut depth = 0;
    for (position, letter) in source.char_indices() {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        if letter == ')' && depth == 0 {
            return &source[position + 1..];
        }
    }
    source
}
