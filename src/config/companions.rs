//! The option `companions`, for keys that belong together and whose names cannot be given a `{tag}`.

use crate::error::{Error, Result};
use crate::value::Value;

#[derive(Clone, Default)]
pub struct Companions(Vec<Family>);

#[derive(Clone)]
struct Family {
    start: Vec<u8>,
    endings: Vec<Vec<u8>>,
}

impl Companions {
    pub(super) fn parse(map: &Value<'_>) -> Result<Self> {
        let family = |(start, endings): &(Value<'_>, Value<'_>)| {
            let endings: Vec<_> = endings.items().map(|ending| ending.bytes().to_vec()).collect();
            let is_sound = matches!(start, Value::Text(_)) && !endings.is_empty() && !endings.iter().any(Vec::is_empty);
            is_sound.then(|| Family { start: start.bytes().to_vec(), endings })
        };
        let families =
            map.entries().iter().map(family).collect::<Option<_>>().filter(|_| matches!(map, Value::Array(_)));
        families.map(Self).ok_or_else(|| Error::value("must give each start its endings, as in ['jobs:' => [':done']]"))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many bytes at the end of `key` play no part in placing it. All its endings count, so that a companion's own
    /// companions stay with it.
    pub fn ending_length(&self, key: &[u8]) -> usize {
        let Some(family) = self.0.iter().find(|family| key.starts_with(&family.start)) else { return 0 };
        let mut rest = &key[family.start.len()..];
        while let Some(shorter) = family.endings.iter().find_map(|ending| rest.strip_suffix(&ending[..])) {
            rest = shorter;
        }
        key.len() - family.start.len() - rest.len()
    }
}
