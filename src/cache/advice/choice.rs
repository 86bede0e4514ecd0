//! Chooses the prefixes to cache and to exclude, from the counts of the groups.
//!
//! Groups nest, so they form trees. Each group is judged by its counts less those of its subgroups that are left out.
//! The widest group that is worth caching is chosen, and what is left out below it is excluded.

use std::cmp::Reverse;

use super::segments::{Hazard, hazard_named_by};
use super::sketch::{Counts, Group};
use crate::config::MAX_PREFIXES;

/// A group with fewer reads is not worth a prefix.
const MIN_READS: u64 = 10;
/// A mostly written subgroup is excluded only if its writes are one in this many of the busiest group's calls. A group
/// that is still being filled for the first time has fewer writes.
const SHARE_WORTH_EXCLUDING: u64 = 100;

#[derive(Default)]
pub struct Advice {
    /// For `redis_shard.cache_prefixes`.
    pub prefixes: Vec<Vec<u8>>,
    /// For `redis_shard.cache_exclude`.
    pub exclude: Vec<Vec<u8>>,
    /// Sorted by prefix.
    pub groups: Vec<AdvisedGroup>,
}

pub struct AdvisedGroup {
    pub prefix: Vec<u8>,
    pub counts: Counts,
    /// Whether the advice caches the group, apart from its excluded subgroups.
    pub is_advised: bool,
    pub why: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rating {
    Cache,
    /// The group's name tells of a hazard.
    Named(Hazard),
    /// The group is mostly written, perhaps in the way of a hazard.
    MostlyWritten(Option<Hazard>),
    /// The group is mostly written, but has a subgroup that is worth caching.
    Mixed,
    RarelyRead,
}

struct Tree {
    group: Group,
    children: Vec<Tree>,
    rating: Rating,
    /// Whether the whole group must stay out of the cache, even if a wider group is cached.
    is_left_out: bool,
    /// The counts without those of the subgroups that are left out.
    kept: Counts,
}

/// What the advice has decided for a wider group.
#[derive(Clone, Copy)]
enum Inherited {
    Nothing,
    Cached,
    LeftOut(&'static str),
}

/// `groups` must be sorted by prefix.
pub fn choose(groups: Vec<Group>) -> Advice {
    let busiest_group_calls = groups.iter().map(|group| group.counts.calls()).max().unwrap_or(0);
    let mut advice = Advice::default();
    let mut trees = trees_under(b"", &mut groups.into_iter().peekable(), busiest_group_calls);
    trees.sort_by_key(|tree| Reverse(tree.kept.reads));
    for tree in trees {
        advice.add(tree, Inherited::Nothing);
    }
    advice.groups.sort_by(|one, other| one.prefix.cmp(&other.prefix));
    advice
}

/// Takes the next groups that start with `prefix`, and judges them.
fn trees_under(
    prefix: &[u8],
    groups: &mut std::iter::Peekable<std::vec::IntoIter<Group>>,
    busiest_group_calls: u64,
) -> Vec<Tree> {
    let mut trees = Vec::new();
    while let Some(group) = groups.next_if(|group| group.prefix.starts_with(prefix)) {
        let children = trees_under(&group.prefix, groups, busiest_group_calls);
        let mut kept = group.counts;
        for child in &children {
            let left_out = child.group.counts.saturating_sub(child.kept);
            kept = kept.saturating_sub(left_out);
        }
        let rating = rating_of(&group.prefix, kept, &children);
        let is_left_out = match rating {
            Rating::Named(_) => true,
            Rating::MostlyWritten(_) => kept.writes * SHARE_WORTH_EXCLUDING >= busiest_group_calls,
            _ => false,
        };
        let kept = if is_left_out { Counts::default() } else { kept };
        trees.push(Tree { group, children, rating, is_left_out, kept });
    }
    trees
}

fn rating_of(prefix: &[u8], kept: Counts, children: &[Tree]) -> Rating {
    let is_mostly_written = kept.writes * 2 > kept.reads;
    let has_good_subgroup = children.iter().any(|child| matches!(child.rating, Rating::Cache | Rating::Mixed));
    match hazard_named_by(prefix) {
        Some(hazard) => Rating::Named(hazard),
        None if is_mostly_written && has_good_subgroup => Rating::Mixed,
        None if is_mostly_written => Rating::MostlyWritten(hazard_in_writes(kept)),
        None if kept.reads < MIN_READS => Rating::RarelyRead,
        None => Rating::Cache,
    }
}

fn hazard_in_writes(counts: Counts) -> Option<Hazard> {
    let kinds = [
        (Hazard::Lock, counts.lock_writes),
        (Hazard::Limiter, counts.counter_writes),
        (Hazard::Session, counts.session_writes),
    ];
    // A lock is given back by a second write.
    kinds.into_iter().find(|&(_, writes)| writes * 3 > counts.writes).map(|(hazard, _)| hazard)
}

impl Tree {
    /// Returns whether one subgroup has nearly all reads and is the more natural prefix, as `my_app:` is beside `my_`.
    fn defers_to_subgroup(&self) -> bool {
        let has_nearly_all =
            |child: &Tree| child.rating == Rating::Cache && child.kept.reads * 50 >= self.kept.reads * 49;
        !self.group.prefix.ends_with(b":") && self.children.iter().any(has_nearly_all)
    }

    fn reason(&self) -> &'static str {
        match self.rating {
            Rating::Cache if self.kept.session_writes > 0 => {
                "mostly read, but some keys look like sessions: give those a prefix of their own"
            }
            Rating::Cache if self.kept.counter_writes > 0 => {
                "mostly read, but some keys look like a limiter's counters: give those a prefix of their own"
            }
            Rating::Cache => "mostly read",
            Rating::Named(Hazard::Lock) | Rating::MostlyWritten(Some(Hazard::Lock)) => "looks like locks",
            Rating::Named(Hazard::Session) | Rating::MostlyWritten(Some(Hazard::Session)) => "looks like sessions",
            Rating::Named(Hazard::Limiter) => "looks like a limiter",
            Rating::MostlyWritten(Some(Hazard::Limiter)) => "mostly written, like a limiter or a counter",
            Rating::MostlyWritten(None) | Rating::Mixed => "mostly written",
            Rating::RarelyRead => "too few reads",
        }
    }
}

impl Advice {
    fn add(&mut self, tree: Tree, inherited: Inherited) {
        let prefix = &tree.group.prefix;
        let (decision, why) = match inherited {
            Inherited::LeftOut(why) => (inherited, why),
            Inherited::Cached if tree.is_left_out && self.exclude.len() < MAX_PREFIXES => {
                self.exclude.push(prefix.clone());
                (Inherited::LeftOut(tree.reason()), tree.reason())
            }
            Inherited::Cached => (inherited, "under a wider prefix"),
            Inherited::Nothing if tree.is_left_out => (Inherited::LeftOut(tree.reason()), tree.reason()),
            Inherited::Nothing if tree.rating != Rating::Cache => (inherited, tree.reason()),
            Inherited::Nothing if tree.defers_to_subgroup() => (inherited, "a longer prefix has its reads"),
            Inherited::Nothing if self.prefixes.len() == MAX_PREFIXES => (inherited, "too few reads"),
            Inherited::Nothing => {
                self.prefixes.push(prefix.clone());
                (Inherited::Cached, tree.reason())
            }
        };
        let Group { prefix, counts } = tree.group;
        self.groups.push(AdvisedGroup { prefix, counts, is_advised: matches!(decision, Inherited::Cached), why });
        for child in tree.children {
            self.add(child, decision);
        }
    }
}
