//! Tells from the source of a script with no keys whether it can run on several shards.
//!
//! Such a script gives no hint of where its data is. Run on one shard, a script that deletes by pattern would do part of
//! its job. Run on all, a script that writes a key by name would leave copies. So the commands that it calls decide:
//!
//! - If none of them reads data, one shard runs the script.
//! - If they only list, count, expire or delete keys, every shard runs it on its own keys.
//! - Any other script is refused, and so is one whose commands are not plain in its source.

use crate::command::Merge;
use crate::error::{Error, ErrorKind, Result};
use crate::resp::ErrorLine;
use crate::system::BoundedCache;

const NEED_NO_DATA: [&str; 3] = ["PING", "ECHO", "TIME"];
const LIST_KEYS: [&str; 3] = ["SCAN", "KEYS", "DBSIZE"];
/// These change only a key that exists, so they do nothing on a shard that lacks it.
const REMOVE_KEYS: [&str; 6] = ["DEL", "UNLINK", "EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT"];
/// A shard that lacks the key would give a wrong answer to these, so the script must also list its keys.
const INSPECT_KEYS: [&str; 3] = ["TYPE", "TTL", "PTTL"];
/// The functions of the table `redis` that send no command.
const HELPERS: [&str; 7] =
    ["replicate_commands", "set_repl", "setresp", "log", "sha1hex", "error_reply", "status_reply"];

/// What this process has found in the scripts that it has loaded or run, by their SHA-1. The error is for a refusal.
static KNOWN_SCRIPTS: BoundedCache<Vec<u8>, std::result::Result<Reach, String>> = BoundedCache::empty();

/// Where a script runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    AnyShard,
    EveryShard { merge: Merge, writes: bool },
}

/// Notes a script's source, for a later EVALSHA.
pub fn remember(source: &[u8]) {
    let source = String::from_utf8_lossy(source);
    KNOWN_SCRIPTS.set(redis::Script::new(&source).get_hash().into(), analyze(&source));
}

/// Returns where the command `name` runs, whose first argument is a script's source, its hash or a function's name.
pub fn reach_of(name: &[u8], script: &[u8]) -> Result<Reach> {
    let reach = if name.starts_with(b"FCALL") {
        Err("a function's source cannot be seen".to_owned())
    } else if name.starts_with(b"EVALSHA") {
        // Clients answer this reply with EVAL or SCRIPT LOAD, which show the source.
        let unknown = || Error::from_reply(String::new(), ErrorLine(b"NOSCRIPT No matching script. Please use EVAL."));
        KNOWN_SCRIPTS.get(&script.to_ascii_lowercase()).ok_or_else(unknown)?
    } else {
        remember(script);
        analyze(&String::from_utf8_lossy(script))
    };
    reach.map_err(|why| {
        let problem = "a script with no keys cannot run on an alias with several shards";
        Error::new(ErrorKind::CrossShard, format!("{problem} if {why}; nothing was sent: pass its keys as KEYS"))
    })
}

pub(super) fn analyze(source: &str) -> std::result::Result<Reach, String> {
    let commands = commands_of(source).ok_or("the commands that it calls are not plain in its source")?;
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
    let returns_constants = words(source).filter(|(word, _)| *word == "return").all(|(_, rest)| is_constant(rest));
    Ok(Reach::EveryShard { merge: if returns_constants { Merge::Identical } else { Merge::Total }, writes })
}

/// Returns the commands that a script calls, in upper case. Returns `None` if a command's name is computed, or the
/// table `redis` is used in another way, which could hide a call.
fn commands_of(source: &str) -> Option<Vec<String>> {
    let mut commands = Vec::new();
    for (_, rest) in words(source).filter(|(word, _)| ["redis", "server", "_G"].contains(word)) {
        let (function, rest) = words(rest.trim_start().strip_prefix('.')?).next()?;
        if HELPERS.contains(&function) || function.starts_with(char::is_uppercase) {
            continue;
        }
        let arguments = rest.trim_start().strip_prefix('(')?.trim_start();
        let (command, rest) = arguments.strip_prefix(['"', '\''])?.split_once(['"', '\''])?;
        let is_whole_argument = rest.trim_start().starts_with([',', ')']);
        if !is_whole_argument || !command.bytes().all(|byte| byte.is_ascii_alphabetic() || b"._".contains(&byte)) {
            return None;
        }
        commands.push(command.to_ascii_uppercase());
    }
    Some(commands)
}

/// Returns each name, keyword or number outside strings and comments, with the source that follows it.
fn words(source: &str) -> impl Iterator<Item = (&str, &str)> {
    let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let mut rest = source;
    std::iter::from_fn(move || {
        while !rest.starts_with(is_in_word) {
            rest = after_token(rest)?;
        }
        let (word, after) = rest.split_at(rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()));
        rest = after;
        Some((word, after))
    })
}

/// Skips one comment, one string or one other character. Returns `None` at the end of the source.
fn after_token(source: &str) -> Option<&str> {
    if let Some(comment) = source.strip_prefix("--") {
        return after_long_bracket(comment).or_else(|| comment.split_once('\n').map(|(_, rest)| rest));
    }
    if let Some(rest) = after_long_bracket(source) {
        return Some(rest);
    }
    let mut letters = source.chars();
    let first = letters.next()?;
    if first == '"' || first == '\'' {
        while let Some(letter) = letters.next().filter(|&letter| letter != first) {
            if letter == '\\' {
                letters.next();
            }
        }
    }
    Some(letters.as_str())
}

/// Skips a text in Lua's long brackets, such as `[==[ … ]==]`. Returns `None` if `source` does not start with one.
fn after_long_bracket(source: &str) -> Option<&str> {
    let rest = source.strip_prefix('[')?;
    let level = rest.bytes().take_while(|&byte| byte == b'=').count();
    let text = rest[level..].strip_prefix('[')?;
    Some(text.split_once(&format!("]{}]", "=".repeat(level))).map_or("", |(_, rest)| rest))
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
