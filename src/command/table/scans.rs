//! The cursor scans. Their shapes are those of the elements, without the cursor.

use super::prelude::*;

const CURSOR: Param = param("iterator", ParamKind::Cursor, "string|int|null");
const PATTERN: Param = maybe_text("pattern").after("MATCH");
const COUNT: Param = int("count").or("0").after("COUNT");
const IN_KEY: &[Param] = &[KEY, CURSOR, PATTERN, COUNT];

#[rustfmt::skip]
pub static COMMANDS: [Command; 4] = [
    cmd("scan", &[CURSOR, PATTERN, COUNT, maybe_text("type").after("TYPE")], Texts, "Gives the next keys, with one cursor over all shards; start it as null."),
    cmd("hScan", IN_KEY, Hash, "Gives the next fields of a hash; start the cursor as null."),
    cmd("sScan", IN_KEY, StoredList, "Gives the next members of a set; start the cursor as null."),
    cmd("zScan", IN_KEY, Scores, "Gives the next members of a sorted set; start the cursor as null."),
];
