//! Finds the commands that a user's Lua script calls, from its source alone.

/// The functions of the table `redis` that send no command.
const HELPERS: [&str; 7] =
    ["replicate_commands", "set_repl", "setresp", "log", "sha1hex", "error_reply", "status_reply"];
/// The names through which a script can reach `redis.call`.
const WAYS_TO_CALL: [&str; 7] = ["redis", "server", "_G", "getfenv", "setfenv", "load", "loadstring"];

/// A `redis.call` or `redis.pcall` whose command is a plain string.
pub struct LuaCall<'a> {
    /// In upper case.
    pub command: String,
    /// The source from the comma or the bracket that follows the command.
    pub rest: &'a str,
}

/// Returns each call of the script. An item is `None` if the command's name is computed, or if the table `redis` is
/// used in another way, which could hide a call.
pub fn calls(source: &str) -> impl Iterator<Item = Option<LuaCall<'_>>> {
    let uses = words(source).filter(|(word, _)| WAYS_TO_CALL.contains(word));
    uses.map(|(_, rest)| member(rest)).filter_map(|member| match member {
        Some((name, _)) if HELPERS.contains(&name) || name.starts_with(char::is_uppercase) => None,
        Some((_, rest)) => Some(plain_call(rest)),
        None => Some(None),
    })
}

/// Reads `.name`, and returns the name with the source that follows it.
fn member(source: &str) -> Option<(&str, &str)> {
    words(source.trim_start().strip_prefix('.')?).next()
}

/// Reads `('command'`.
fn plain_call(source: &str) -> Option<LuaCall<'_>> {
    let arguments = source.trim_start().strip_prefix('(')?.trim_start();
    let (command, rest) = arguments.strip_prefix(['"', '\''])?.split_once(['"', '\''])?;
    let rest = rest.trim_start();
    let is_name = command.bytes().all(|byte| byte.is_ascii_alphabetic() || b"._".contains(&byte));
    (is_name && rest.starts_with([',', ')'])).then(|| LuaCall { command: command.to_ascii_uppercase(), rest })
}

/// Returns each name, keyword or number outside strings and comments, with the source that follows it.
pub fn words(source: &str) -> impl Iterator<Item = (&str, &str)> {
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
        return after_long_bracket(comment).or_else(|| comment.split_once(['\n', '\r']).map(|(_, rest)| rest));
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
