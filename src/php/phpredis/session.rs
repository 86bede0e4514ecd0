//! The save handlers `redis` and `rediscluster`. Both are our own handler, with phpredis's settings.

use std::rc::Rc;
use std::time::Duration;

use super::{ini, save_path};
use crate::codec::Compression;
use crate::config::Packing;
use crate::php::engine::{Opener, SaveHandler};
use crate::php::session::{self, HandlerSettings};
use crate::php::settings;
use crate::session::Locking;

const DEFAULT_PAUSE: Duration = Duration::from_millis(20);
const DEFAULT_RETRIES: u32 = 100;
/// The longest wait for a lock. It also applies where phpredis would wait for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct PhpredisHandler;

impl Opener for PhpredisHandler {
    fn open(save_path: &str) -> Option<Rc<dyn SaveHandler>> {
        let compression = compression();
        let settings = HandlerSettings {
            locking: (number("locking_enabled") != 0).then(locking),
            packing: Packing { compression, compression_level: number("compression_level"), ..Packing::default() },
            refreshes_early: number("early_refresh") != 0,
            reads_without_lock: number("lock_failure_readonly") != 0,
            entry_reader: Some(save_path::read_entry),
        };
        session::open(save_path, settings)
    }
}

/// Returns the setting `redis.session.<name>` as an integer.
fn number(name: &str) -> i64 {
    ini::integer(&format!("redis.session.{name}"))
}

/// Returns the configured compression. As in phpredis, only the start of the name has to match.
fn compression() -> Compression {
    let given = settings::value("redis.session.compression");
    let name = given.bytes().to_ascii_lowercase();
    let by_start = Compression::NAMES.iter().find(|(start, _)| name.starts_with(start.as_bytes()));
    by_start.map_or_else(|| Packing::parse_compression(&given).unwrap_or_default(), |&(_, compression)| compression)
}

/// Returns the lock's settings. With the default `lock_wait_time`, a waiter uses the backoff of our own handler. Any
/// other value is a fixed pause.
fn locking() -> Locking {
    let positive = |name| u32::try_from(number(name)).ok().filter(|&number| number > 0);
    let pause = positive("lock_wait_time").map_or(DEFAULT_PAUSE, |micros| Duration::from_micros(micros.into()));
    let retries =
        if number("lock_retries") == -1 { u32::MAX } else { positive("lock_retries").unwrap_or(DEFAULT_RETRIES) };
    let lease = Duration::from_secs(positive("lock_expire").unwrap_or(0).into());
    let locking = session::locking(pause.saturating_mul(retries).min(LONGEST_WAIT), lease);
    Locking { pause: Some(pause).filter(|&pause| pause != DEFAULT_PAUSE), ..locking }
}
