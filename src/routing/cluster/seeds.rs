//! Notices when the seeds lead to another Cluster, as they do after a migration by DNS or a load balancer.
//!
//! The old nodes may live on and redirect nobody, and an open connection to a seed still leads to them. So every few
//! seconds one worker asks the seeds on new connections, and shares a digest of the nodes that they name. A worker
//! that sees a new digest asks the seeds too.

use std::sync::Arc;
use std::time::Duration;

use super::slot_map::SlotMap;
use super::{Cluster, Known, SEEDS_AT_ONCE};
use crate::config::{Host, Server};
use crate::routing::refresh::{self, LONGEST_REFRESH};
use crate::routing::{Lookup, discovery};
use crate::shared::TopologyView;
use crate::system::Instant;
use crate::transport::{Owner, ServerBatch, forget_addresses};

const VALID_FOR: Duration = Duration::from_secs(4);
/// The seeds are asked this long before the view runs out, so that the other workers need not wait.
const MARGIN: Duration = Duration::from_secs(1);
/// While nodes are failing, the seeds are asked this often.
const EARLY_REFRESH: Duration = Duration::from_millis(200);

impl Known {
    /// Whether the seeds have lately named the nodes that this process knows.
    pub(super) fn agrees_with_seeds(&self) -> bool {
        let Some(view) = self.view else { return true };
        let now = Instant::now();
        !self.has_missed_digest(view, now) && now + MARGIN < view.valid_until()
    }

    fn has_missed_digest(&self, view: &TopologyView, now: Instant) -> bool {
        view.word() != self.seen_digest && self.retry_seeds_at.is_none_or(|at| now >= at)
    }

    /// For a map that has just come from the seeds.
    pub(super) fn share_digest(&mut self) {
        self.seen_digest = self.map.digest();
        if let Some(view) = self.view {
            let now = Instant::now();
            view.publish(self.seen_digest, now, |_, _| false);
            view.set_valid_until(now + VALID_FOR);
        }
    }
}

impl Cluster {
    /// Asks the seeds if it is this worker's turn, or if another worker has heard of other nodes.
    pub(super) fn follow_seeds(&self, view: &TopologyView, lookup: Lookup<'_>) {
        refresh::keep_valid(view, MARGIN, lookup, |lookup| {
            self.ask_seeds(None, lookup);
            view.set_valid_until(Instant::now() + VALID_FOR);
        });
        let has_missed_digest = self.known.lock().has_missed_digest(view, Instant::now());
        if has_missed_digest {
            self.ask_seeds(None, refresh::limited(lookup, LONGEST_REFRESH));
            // Seeds that are silent, or disagree with each other, must not cost a question in every call.
            self.known.lock().retry_seeds_at = Some(Instant::now() + MARGIN);
        }
    }

    /// For a node that has failed, perhaps because its Cluster is gone. True if the seeds gave a map.
    pub(super) fn ask_seeds_early(&self, view: &TopologyView, failed: &Host, lookup: Lookup<'_>) -> bool {
        if !view.early_refresh.is_due(Instant::now(), EARLY_REFRESH) {
            return false;
        }
        let has_map = self.ask_seeds(Some(failed), refresh::limited(lookup, LONGEST_REFRESH));
        if !has_map {
            view.early_refresh.set_due(Instant::now() + VALID_FOR);
        }
        has_map
    }

    /// Takes a seed's map, and says whether there was one. Another Cluster's map is taken only if no seed answers for
    /// the known Cluster, since one seed's address may have gone to a stranger.
    pub(super) fn ask_seeds(&self, except: Option<&Host>, lookup: Lookup<'_>) -> bool {
        let wanted = self.seeds.iter().filter(|seed| Some(&seed.host) != except).take(SEEDS_AT_ONCE);
        let seeds: Vec<Arc<Server>> = wanted.cloned().collect();
        seeds.iter().for_each(|seed| forget_addresses(&seed.host));
        let map_in = |batch: &ServerBatch| SlotMap::parse(batch.reply(0)?, &batch.server);
        let is_familiar = |map: &SlotMap| self.known.lock().map.is_of_same_cluster(map);
        let linger =
            |batches: &[ServerBatch]| batches.iter().filter_map(map_in).find(is_familiar).map(|_| Duration::ZERO);
        let owner = Owner::new(Some(false));
        let batches = discovery::ask(&seeds, &[&[b"CLUSTER", b"SLOTS"]], Lookup { owner: &owner, ..lookup }, &linger);
        let Some(map) = batches.iter().filter_map(map_in).min_by_key(|map| !is_familiar(map)) else { return false };
        let mut known = self.known.lock();
        known.take_map(map);
        known.share_digest();
        true
    }
}
