//! What is known of a host before connecting: its addresses, and whether to leave it alone for now.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use rustix::net::{SocketAddrAny, SocketAddrUnix};

use crate::config::Host;
use crate::memo::Memo;
use crate::system::backoff;

const NAME_LIFETIME: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

static NAMES: Memo<Host, (Instant, Vec<SocketAddr>)> = Memo::empty();
static PAUSES: Memo<Host, Pause> = Memo::empty();

#[derive(Clone)]
struct Pause {
    until: Instant,
    /// How many timeouts in a row came before the last one.
    streak: u32,
    /// How long that connect was given. It says nothing to a caller who would wait longer.
    patience: Duration,
}

/// The addresses to try, in order.
pub fn addresses(host: &Host, patience: Duration) -> Result<Vec<SocketAddrAny>, String> {
    let now = Instant::now();
    if let Some(Pause { until, .. }) =
        PAUSES.get(host).filter(|pause| now < pause.until && patience <= pause.patience * 5 / 4)
    {
        return Err(format!("its last connect timed out; not trying again for {} ms", (until - now).as_millis() + 1));
    }
    let (name, port) = match host {
        Host::Unix(path) => {
            return SocketAddrUnix::new(path).map(|path| vec![path.into()]).map_err(|cause| cause.to_string());
        }
        Host::Tcp(name, port) => (name.as_str(), *port),
    };
    if let Ok(ip) = name.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(ip, port).into()]);
    }
    let found = match NAMES.get(host).filter(|&(until, _)| now < until) {
        Some((_, found)) => found,
        None => {
            let found: Vec<_> =
                (name, port).to_socket_addrs().map_err(|cause| format!("getaddrinfo for {name}: {cause}"))?.collect();
            NAMES.set(host.clone(), (now + NAME_LIFETIME, found.clone()));
            found
        }
    };
    Ok(found.into_iter().map(Into::into).collect())
}

pub fn forget_addresses(host: &Host) {
    NAMES.forget(host);
}

pub fn note_timeout(host: &Host, patience: Duration) {
    let streak = PAUSES.get(host).map_or(0, |pause| pause.streak.saturating_add(1));
    PAUSES.set(
        host.clone(),
        Pause { until: Instant::now() + backoff(FIRST_PAUSE, streak, LONGEST_PAUSE), streak, patience },
    );
}

pub fn note_success(host: &Host) {
    PAUSES.forget(host);
}
