//! A list of shards, and the list that keys are moving away from.

use std::sync::Arc;

use super::{Lookup, Place, Route, sentinel};
use crate::config::{Address, Options, Source};
use crate::error::{Error, Result};
use crate::routing::placement::{Key, Placement};

pub struct Shards {
    /// The current list, then the previous shards that are not in it.
    addresses: Vec<Address>,
    count: u32,
    placement: Placement,
    /// The previous layout, and the place of each of its positions.
    previous: Option<(Placement, Vec<Place>)>,
}

impl Shards {
    pub fn new(mut addresses: Vec<Address>, options: &Options) -> Result<Self> {
        if options.proxy && !options.previous.is_empty() {
            return Err(Error::value(
                "option previous: keys behind a proxy cannot be listed, so they cannot be resharded",
            ));
        }
        if let Some(address) = addresses.iter().find(|address| options.proxy && address.db != 0) {
            return Err(Error::value(format!("shard {}: behind a proxy the db must be 0", address.label)));
        }
        let (count, placement) = (addresses.len() as u32, Placement::new(options.layout, &addresses)?);
        let mut place_of = |old: &Address| {
            addresses.iter().position(|address| address.db == old.db && address.is_same_server(old)).unwrap_or_else(
                || {
                    addresses.push(old.clone());
                    addresses.len() - 1
                },
            ) as Place
        };
        let previous = match &options.previous[..] {
            [] => None,
            list => Some((Placement::new(options.previous_layout, list)?, list.iter().map(&mut place_of).collect())),
        };
        Ok(Self { addresses, count, placement, previous })
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn uses_tags(&self) -> bool {
        self.placement.uses_tags()
    }

    pub fn address(&self, place: Place) -> &Address {
        &self.addresses[place as usize]
    }

    #[inline]
    pub fn place(&self, key: Key<'_>) -> Place {
        self.placement.position(key)
    }

    pub fn previous_place(&self, key: Key<'_>) -> Option<Place> {
        let (placement, places) = self.previous.as_ref()?;
        places.get(placement.position(key) as usize).copied()
    }

    pub fn previous_places(&self) -> &[Place] {
        self.previous.as_ref().map_or(&[], |(_, places)| places)
    }

    pub fn is_same_database(&self, one: Place, other: Place) -> bool {
        one == other
            || (self.address(one).db == self.address(other).db && self.address(one).is_same_server(self.address(other)))
    }

    pub fn distinct_places(&self) -> Vec<Place> {
        let is_first = |&place: &Place| !(0..place).any(|earlier| self.is_same_database(earlier, place));
        (0..self.addresses.len() as Place).filter(is_first).collect()
    }

    #[inline]
    pub fn route(&self, place: Place, lookup: Lookup<'_>) -> Result<Route> {
        let address = self.address(place);
        let connect_timeout = address.connect_timeout.unwrap_or(lookup.connect_timeout);
        let server = match &address.source {
            Source::Fixed(server) => Arc::clone(server),
            Source::Sentinel(group) => sentinel::primary(group, Lookup { connect_timeout, ..lookup })?,
        };
        Ok(Route { server, db: address.db, connect_timeout })
    }

    pub fn doubt(&self, place: Place) -> bool {
        let Source::Sentinel(group) = &self.address(place).source else { return false };
        sentinel::doubt(group);
        true
    }
}
