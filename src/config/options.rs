//! The options of a client. `RedisShard` parses them from an array. phpredis's classes also set some fields directly.

use std::rc::Rc;
use std::time::Duration;

use super::{
    Address, CacheOptions, Companions, Defaults, Format, OptionMap, Reconnect, SocketRules, Timeouts, parse_addresses,
};
use crate::error::{Error, Result};
use crate::value::Value;

/// The algorithm that maps keys to shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Distribution {
    #[default]
    Crc32,
    Ketama,
    Predis,
    RedisArray,
    RedisArrayConsistent,
}

const DISTRIBUTIONS: &[(&str, Distribution)] = &[
    ("crc32", Distribution::Crc32),
    ("ketama", Distribution::Ketama),
    ("predis", Distribution::Predis),
    ("redis-array", Distribution::RedisArray),
    ("redis-array-consistent", Distribution::RedisArrayConsistent),
];

/// The settings that decide, together with the shard list, which shard has a key.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Layout {
    pub distribution: Distribution,
    /// `None` selects the distribution's default.
    pub hash_tags: Option<bool>,
}

impl Layout {
    fn read(given: &mut OptionMap<'_>, distribution: &'static str, hash_tags: &'static str) -> Result<Self> {
        let distribution = given.get(distribution, |value| value.choice(DISTRIBUTIONS))?.unwrap_or_default();
        Ok(Self { distribution, hash_tags: given.get(hash_tags, Value::switch)? })
    }

    /// Whether a key with a `{tag}` is placed by that tag alone.
    pub fn uses_tags(self) -> bool {
        self.hash_tags.unwrap_or(self.distribution != Distribution::Crc32)
    }
}

/// Which error replies make a method return false instead of throwing. The option `errors` picks one of the constants,
/// and phpredis's classes have their own values.
#[derive(Clone, Copy)]
pub struct ErrorPolicy {
    /// An error about the command itself, such as WRONGTYPE.
    pub false_for_command_errors: bool,
    /// Any error reply to a command whose result is an array.
    pub false_for_array_results: bool,
    /// Any error reply to a command that is not a read.
    pub false_for_writes: bool,
    /// A redirect that could not be followed throws, whatever the fields above say.
    pub throws_for_redirects: bool,
    /// A few commands also raise a PHP notice when they return false.
    pub raises_notices: bool,
    /// The exception of a pipeline holds the results of the other commands.
    pub keeps_results: bool,
}

impl ErrorPolicy {
    pub const THROW: Self = Self {
        false_for_command_errors: false,
        false_for_array_results: false,
        false_for_writes: false,
        throws_for_redirects: false,
        raises_notices: false,
        keeps_results: true,
    };
    pub const SILENT: Self = Self { false_for_command_errors: true, ..Self::THROW };
    pub const NOTICE: Self = Self { raises_notices: true, ..Self::SILENT };
}

/// The option `on_failure`: what a call does if its shard is down.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Throw,
    /// A read answers as if the key did not exist, and a write throws.
    Miss,
    /// Like `Miss`, and a write gives false.
    Ignore,
}

/// The option `rename`: how a key is renamed within one shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RenameMode {
    /// Tests once for each server whether RENAME works.
    Auto,
    /// Always sends RENAME.
    Native,
    /// Always uses a Lua script, for servers and proxies that refuse RENAME.
    Script,
}

/// The option `read_from`: which server of a shard answers reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadFrom {
    Primary,
    /// The primary, or a replica if the primary is down. This is `RedisCluster::FAILOVER_ERROR`.
    PrimaryIfUp,
    /// A replica, or the primary if no replica is up.
    Replica,
    /// The primary or a replica.
    Any,
    /// The primary or replica that answers fastest.
    Nearest,
}

pub struct Options {
    pub connect_timeout: Duration,
    pub read_timeout: Duration,
    /// The longest single wait that a blocking command asks of the server, and the most that a cached read may lag.
    pub heartbeat: Duration,
    /// How long a blocking command or a subscription may receive nothing before it fails, as in phpredis.
    pub longest_wait: Option<Duration>,
    /// How long a command is retried during a failover. `read_timeout` applies instead if it is shorter.
    pub longest_failover: Option<Duration>,
    /// Whether connections outlive the object. `None` follows the INI setting.
    pub persistent: Option<bool>,
    pub socket_rules: SocketRules,
    /// How to reconnect to a lost server. Used only for servers that have no failover.
    pub reconnect: Option<Reconnect>,
    pub defaults: Defaults,
    pub layout: Layout,
    pub companions: Companions,
    /// The shard list from before a resharding. Empty if no resharding is in progress.
    pub previous: Vec<Address>,
    pub previous_layout: Layout,
    /// Whether keys stay in the previous layout until the handover.
    pub handover: bool,
    pub prefix: Vec<u8>,
    pub format: Format,
    pub errors: ErrorPolicy,
    pub on_failure: OnFailure,
    pub rename: RenameMode,
    /// The size of the largest value that a move carries through the client.
    pub max_move_bytes: usize,
    /// Whether the addresses are proxies, such as twemproxy.
    pub proxy: bool,
    pub read_from: ReadFrom,
    pub cache: Rc<CacheOptions>,
    /// `SCAN_RETRY`: a scan skips empty pages.
    pub scan_retries: bool,
    /// `SCAN_PREFIX`: a scan puts `prefix` before its pattern.
    pub scan_prefixes: bool,
}

impl Options {
    pub fn parse(map: &Value<'_>) -> Result<Self> {
        let options = OptionMap::read(map, Self::read)?;
        if options.previous.is_empty() && options.previous_layout != Layout::default() {
            return Err(Error::value("previous_distribution and previous_hash_tags need the option previous"));
        }
        if options.proxy && options.defaults.client_name.is_some() {
            return Err(Error::value("option client_name: a proxy passes no CLIENT SETNAME"));
        }
        Ok(options)
    }

    pub fn names() -> Vec<&'static str> {
        let names = OptionMap::read_known(&Value::Null, |given| Self::read(given).map(|_| given.known_names()));
        names.unwrap_or_default()
    }

    /// Applies `SCAN_NORETRY` (0), `SCAN_RETRY` (1), `SCAN_PREFIX` (2) or `SCAN_NOPREFIX` (3).
    pub fn set_scan(&mut self, constant: i64) {
        match constant {
            ..2 => self.scan_retries = constant == 1,
            _ => self.scan_prefixes = constant == 2,
        }
    }

    fn read(given: &mut OptionMap<'_>) -> Result<Self> {
        use RenameMode::*;

        let defaults = Defaults::default().overridden_by(given)?;
        let previous = given.get("previous", Ok)?.map(|list| parse_addresses(list, &defaults, "previous shard"));
        let errors = [("notice", ErrorPolicy::NOTICE), ("silent", ErrorPolicy::SILENT), ("throw", ErrorPolicy::THROW)];
        let failures = [("throw", OnFailure::Throw), ("miss", OnFailure::Miss), ("ignore", OnFailure::Ignore)];
        let renames = [("auto", Auto), ("native", Native), ("script", Script)];
        let readers = [
            ("primary", ReadFrom::Primary),
            ("replica", ReadFrom::Replica),
            ("any", ReadFrom::Any),
            ("nearest", ReadFrom::Nearest),
        ];
        let timeouts = Timeouts::read(given)?;
        Ok(Self {
            connect_timeout: timeouts.connect_or_default(),
            read_timeout: timeouts.read_or_default(),
            heartbeat: given.get("heartbeat", Value::positive_seconds)?.unwrap_or(Duration::from_secs(1)),
            longest_wait: None,
            longest_failover: None,
            persistent: given.get("persistent", parse_persistent)?.flatten(),
            socket_rules: SocketRules::default(),
            reconnect: None,
            defaults,
            layout: Layout::read(given, "distribution", "hash_tags")?,
            companions: given.get("companions", Companions::parse)?.unwrap_or_default(),
            previous: previous.transpose()?.unwrap_or_default(),
            previous_layout: Layout::read(given, "previous_distribution", "previous_hash_tags")?,
            handover: given.get("handover", Value::switch)?.unwrap_or(false),
            prefix: given.get("prefix", Value::binary)?.unwrap_or_default(),
            format: Format::read(given)?,
            errors: given.get("errors", |value| value.choice(&errors))?.unwrap_or(ErrorPolicy::NOTICE),
            on_failure: given.get("on_failure", |value| value.choice(&failures))?.unwrap_or(OnFailure::Throw),
            rename: given.get("rename", |value| value.choice(&renames))?.unwrap_or(Auto),
            max_move_bytes: given.get("max_move_bytes", |value| value.int_between(1, i64::MAX))?.unwrap_or(64 << 20)
                as usize,
            proxy: given.get("proxy", Value::switch)?.unwrap_or(false),
            read_from: given.get("read_from", |value| value.choice(&readers))?.unwrap_or(ReadFrom::Primary),
            cache: given.get("cache", CacheOptions::parse)?.unwrap_or_else(CacheOptions::from_ini),
            scan_retries: false,
            scan_prefixes: false,
        })
    }
}

/// Returns `None` for "auto", which follows the INI setting.
pub(super) fn parse_persistent(value: &Value<'_>) -> Result<Option<bool>> {
    if value.is_word("auto") { Ok(None) } else { value.switch().map(Some) }
}
