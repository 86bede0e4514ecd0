//! The options of `RedisShard`.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{Address, Credentials, Defaults, TlsOptions, each_option, parse_addresses};
use crate::error::{Error, Result};
use crate::value::Value;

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

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Layout {
    pub distribution: Distribution,
    pub hash_tags: Option<bool>,
}

impl Layout {
    pub fn uses_tags(self) -> bool {
        self.hash_tags.unwrap_or(self.distribution != Distribution::Crc32)
    }
}

/// The discriminants are phpredis's constants.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Serializer {
    #[default]
    None = 0,
    Php = 1,
    Igbinary = 2,
    Json = 4,
}

impl Serializer {
    const NAMES: &[(&str, Self)] =
        &[("none", Self::None), ("php", Self::Php), ("igbinary", Self::Igbinary), ("json", Self::Json)];

    pub fn parse(value: &Value<'_>) -> Result<Self> {
        let by_number = Self::NAMES.iter().find(|(_, serializer)| value.int() == Some(*serializer as i64));
        by_number.map_or_else(|| value.choice(Self::NAMES), |&(_, serializer)| Ok(serializer))
    }
}

/// How PHP values are stored, and how replies become PHP values.
#[derive(Clone, Default)]
pub struct Format {
    pub serializer: Serializer,
    /// The classes that the php serializer may build; `None` allows all.
    pub allowed_classes: Option<Rc<[Vec<u8>]>>,
    pub literal_status: bool,
    pub nil_array_as_null: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ErrorMode {
    Notice,
    Silent,
    Throw,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RenameMode {
    Auto,
    Native,
    Script,
}

pub struct Options {
    pub connect_timeout: Duration,
    pub read_timeout: Duration,
    pub heartbeat: Duration,
    pub persistent: Option<bool>,
    pub defaults: Defaults,
    pub layout: Layout,
    pub previous: Vec<Address>,
    pub previous_layout: Layout,
    pub prefix: Vec<u8>,
    pub format: Format,
    pub errors: ErrorMode,
    pub rename: RenameMode,
    pub max_move_bytes: usize,
    pub proxy: bool,
    pub scan_retries: bool,
    pub scan_prefixes: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(1),
            read_timeout: Duration::from_secs(5),
            heartbeat: Duration::from_secs(1),
            persistent: None,
            defaults: Defaults::default(),
            layout: Layout::default(),
            previous: Vec::new(),
            previous_layout: Layout::default(),
            prefix: Vec::new(),
            format: Format::default(),
            errors: ErrorMode::Notice,
            rename: RenameMode::Auto,
            max_move_bytes: 64 << 20,
            proxy: false,
            scan_retries: false,
            scan_prefixes: false,
        }
    }
}

impl Options {
    pub fn parse(map: &Value<'_>) -> Result<Self> {
        use {ErrorMode::*, RenameMode::*};

        let mut options = Self::default();
        let mut previous = None;
        each_option(map, |name, value| {
            match name {
                "connect_timeout" => options.connect_timeout = value.positive_seconds()?,
                "read_timeout" => options.read_timeout = value.positive_seconds()?,
                "heartbeat" => options.heartbeat = value.positive_seconds()?,
                "distribution" => options.layout.distribution = value.choice(DISTRIBUTIONS)?,
                "hash_tags" => options.layout.hash_tags = Some(value.switch()?),
                "previous" => previous = Some(value).filter(|list| !list.is_null()),
                "previous_distribution" => options.previous_layout.distribution = value.choice(DISTRIBUTIONS)?,
                "previous_hash_tags" => options.previous_layout.hash_tags = Some(value.switch()?),
                "prefix" => options.prefix = value.binary()?,
                "serializer" => options.format.serializer = Serializer::parse(value)?,
                "allowed_classes" => options.format.allowed_classes = parse_classes(value)?,
                "errors" => {
                    options.errors = value.choice(&[("notice", Notice), ("silent", Silent), ("throw", Throw)])?
                }
                "rename" => options.rename = value.choice(&[("auto", Auto), ("native", Native), ("script", Script)])?,
                "max_move_bytes" => options.max_move_bytes = value.int_between(1, i64::MAX)? as usize,
                "proxy" => options.proxy = value.switch()?,
                _ => return options.set_connection_option(name, value),
            }
            Ok(true)
        })?;
        if let Some(list) = previous {
            options.previous = parse_addresses(list, &options.defaults, "previous shard")?;
        } else if options.previous_layout != Layout::default() {
            return Err(Error::value("previous_distribution and previous_hash_tags need the option previous"));
        }
        Ok(options)
    }

    /// The options that `RedLock` has too.
    pub fn set_connection_option(&mut self, name: &str, value: &Value<'_>) -> Result<bool> {
        match name {
            "persistent" if value.is_word("auto") => self.persistent = None,
            "persistent" => self.persistent = Some(value.switch()?),
            "auth" => self.defaults.credentials = Credentials::parse(value)?,
            "tls" => self.defaults.tls = Some(Arc::new(TlsOptions::parse(value)?)),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn parse_classes(value: &Value<'_>) -> Result<Option<Rc<[Vec<u8>]>>> {
    let name = |class: &Value<'_>| Ok(class.trimmed()?.trim_start_matches('\\').as_bytes().to_vec());
    match value {
        Value::Array(_) => value.items().map(name).collect::<Result<_>>().map(Some),
        _ => value.switch().map(|all| (!all).then(Rc::default)),
    }
    .map_err(|_| Error::value("must be true, false or a list of class names"))
}
