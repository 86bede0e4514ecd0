//! The Lua of renames and moves. The first key is always one of the user's, because a proxy places a script by it.

use std::sync::LazyLock;

use crate::exec::Script;

/// A Lua function `name` that moves `KEYS[from]` onto `KEYS[to]`.
fn shift(name: &str, from: u8, to: u8, tries_native: bool) -> String {
    include_str!("shift.lua")
        .replace("SHIFT", name)
        .replace("NATIVE", &tries_native.to_string())
        .replace(" FROM", &format!(" KEYS[{from}]"))
        .replace(" TO", &format!(" KEYS[{to}]"))
}

pub static RENAME: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[&shift("shift", 1, 2, false), include_str!("rename.lua")]));
pub static OPEN: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("open.lua")]));
pub static TAKE: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[&shift("shift", 1, 2, true), include_str!("take.lua")]));
pub static FETCH: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("fetch.lua")]));
pub static LAND: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("land.lua")]));
pub static FINISH: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("finish.lua")]));
pub static RETIRE: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("retire.lua")]));
pub static PUT_BACK: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&[&shift("put_back", 2, 1, true), &shift("park", 2, 4, true), include_str!("put_back.lua")])
});
pub static LIST: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("list.lua")]));
pub static STILL_PARKED: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("still_parked.lua")]));
