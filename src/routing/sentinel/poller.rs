//! Keeps a group's shared view valid while there are calls.
//!
//! The first call after a pause asks the Sentinels itself. If calls keep coming, one background thread of one worker
//! takes over, so that no call waits for a Sentinel. When that worker ends, the view runs out and another takes over.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::question;
use crate::config::Sentinel;
use crate::routing::Lookup;
use crate::routing::refresh::{self, LONGEST_REFRESH};
use crate::shared::TopologyView;
use crate::system::{Instant, background};
use crate::transport::Owner;

/// Sentinel takes at least this long from the start of a failover to the promotion.
pub const PERIOD: Duration = Duration::from_millis(100);
/// With no Sentinel to ask, open connections stay in use, and no call waits for the Sentinels for this long.
const UNANSWERED_VALIDITY: Duration = Duration::from_secs(1);
/// The thread ends after this long with no call.
const LINGER: Duration = Duration::from_secs(10);
/// A Sentinel that is silent may have a dead connection, so the thread opens new connections this often.
const RECONNECT_EVERY: Duration = Duration::from_secs(5);

pub fn keep_valid(group: &Arc<Sentinel>, view: &'static TopologyView, lookup: Lookup<'_>) {
    view.note_use();
    refresh::keep_valid(view, Duration::ZERO, lookup, |lookup| {
        let is_busy = Instant::now() < view.valid_until() + LINGER;
        let owner = Owner::new(Some(false));
        let is_answered = question::ask(group, Some(view), Lookup { owner: &owner, ..lookup }).is_ok();
        let has_poller = (is_busy || !is_answered) && start(group, view, lookup.connect_timeout);
        view.set_valid_until(end_of_validity(is_answered, has_poller));
    });
}

/// With a poller, the view lasts until the next answer is overdue.
fn end_of_validity(is_answered: bool, has_poller: bool) -> Instant {
    let now = Instant::now();
    match (is_answered, has_poller) {
        (false, _) => now + UNANSWERED_VALIDITY,
        (true, true) => now + PERIOD * 2,
        (true, false) => now + PERIOD,
    }
}

/// False if this process has no room for another thread.
fn start(group: &Arc<Sentinel>, view: &'static TopologyView, connect_timeout: Duration) -> bool {
    if !background::has_room_for_thread() {
        return false;
    }
    let group = Arc::clone(group);
    let number = view.appoint_poller();
    background::spawn("sentinel_poller", move || poll(&group, view, number, connect_timeout), || {}).is_ok()
}

fn poll(group: &Sentinel, view: &TopologyView, number: u64, connect_timeout: Duration) {
    let owner = Owner::new(Some(false));
    let mut asked_at = Instant::now();
    let mut used_at = asked_at;
    let mut connected_at = asked_at;
    loop {
        thread::park_timeout(asked_at + PERIOD - Instant::now());
        asked_at = Instant::now();
        if view.take_use() {
            used_at = asked_at;
        }
        if asked_at > used_at + LINGER || !view.is_poller(number) || background::must_stop() {
            return;
        }
        let lookup =
            Lookup { owner: &owner, connect_timeout, deadline: asked_at + LONGEST_REFRESH * 2, asks_again: false };
        let answer = question::ask(group, Some(view), lookup);
        if background::must_stop() {
            return;
        }
        view.set_valid_until(end_of_validity(answer.is_ok(), true));
        if !answer.is_ok_and(|answer| answer.is_from_all) && asked_at > connected_at + RECONNECT_EVERY {
            owner.close();
            connected_at = asked_at;
        }
    }
}
