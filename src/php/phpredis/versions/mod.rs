//! The versions of phpredis. The classes declare the methods of one version, and accept the calls of 5.3, 6.2 and 6.3.
//!
//! Subclasses and proxies repeat the declared methods, so those must fit the version that the module reports. All other
//! methods are undeclared: objects have them, and reflection does not list them.
//!
//! - `five`: what phpredis 6 dropped.

pub mod five;

use super::{cluster, redis};
use crate::php::classes::prelude::*;
use crate::php::engine::{ClassKind, UndeclaredMethods};
use crate::php::settings;

/// The version whose methods are declared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PhpredisVersion {
    V6_2,
    V6_3,
}

pub static UNDECLARED: [UndeclaredMethods; 2] = [
    UndeclaredMethods { owner: &redis::CLASS, holder: &REDIS_HOLDER },
    UndeclaredMethods { owner: &cluster::CLASS, holder: &CLUSTER_HOLDER },
];

static REDIS_HOLDER: Class = Class::new("RedisShard\\UndeclaredOfRedis", ClassKind::Final, "", || {
    [five::renamed_methods(&redis::declared_methods()), PhpredisVersion::unless_declared(redis::methods_of_6_3)]
        .concat()
});

static CLUSTER_HOLDER: Class = Class::new("RedisShard\\UndeclaredOfRedisCluster", ClassKind::Final, "", || {
    [cluster::pipeline::methods(), PhpredisVersion::unless_declared(cluster::methods_of_6_3)].concat()
});

impl PhpredisVersion {
    /// Parses `redis_shard.phpredis`. Returns `None` if the setting is off.
    pub fn parse(setting: &Value<'_>) -> Result<Option<Self>> {
        if let Ok(is_on) = setting.switch() {
            return Ok(is_on.then_some(Self::V6_2));
        }
        let names = [("6.2", Self::V6_2), ("6.2.0", Self::V6_2), ("6.3", Self::V6_3), ("6.3.0", Self::V6_3)];
        setting.choice(&names).map(Some).map_err(|_| Error::value("must be off, on or 6.3; on also runs code for 5.3"))
    }

    pub fn configured() -> Option<Self> {
        Self::parse(&settings::value(settings::PHPREDIS)).unwrap_or(None)
    }

    /// Returns the version as `phpversion('redis')` reports it.
    pub fn number(self) -> &'static str {
        match self {
            Self::V6_2 => "6.2.0",
            Self::V6_3 => "6.3.0",
        }
    }

    /// Returns the methods that 6.3 has added if they are to be declared, and otherwise none.
    pub fn if_declared(methods_of_6_3: fn() -> Vec<Method>) -> Vec<Method> {
        if Self::configured() == Some(Self::V6_3) { methods_of_6_3() } else { Vec::new() }
    }

    fn unless_declared(methods_of_6_3: fn() -> Vec<Method>) -> Vec<Method> {
        if Self::configured() == Some(Self::V6_3) { Vec::new() } else { methods_of_6_3() }
    }
}
