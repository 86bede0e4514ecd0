//! Describes and encodes Redis commands. This module does no I/O.
//!
//! A [`Spec`] says what is true of a Redis command: where its keys are, how it is routed, and whether it may be
//! retried. A [`Command`] is a row of the method table, and defines a PHP method: its parameters, its stub, its
//! encoding and the [`Shape`] of its result. Encoding a call appends a [`Request`] to a [`Batch`].
//!
//! Methods, raw commands and the extension's own commands all become requests with a spec. So the later stages treat
//! them alike, and find their keys without parsing the bytes again.
//!
//! Redis commands:
//! - `spec.rs`: the table of specs.
//! - `positions.rs`: finds the keys and the timeout among a command's arguments.
//! - `missing.rs`: the reply of each read when its keys do not exist.
//! - `key.rs`: a key, and the place where it is stored.
//! - `script.rs`: the extension's own Lua scripts.
//! - `lua.rs`: finds the commands that a user's script calls.
//!
//! PHP methods:
//! - `table/`: the method table.
//! - `method.rs`: a row of that table.
//! - `param.rs`: the parameters of a method.
//! - `options.rs`: option arrays, such as `['NX', 'EX' => 10]`.
//! - `shape.rs`: the shapes of results.
//! - `raw.rs`: `rawCommand()` and `__call`.
//!
//! Encoding:
//! - `encoder.rs`: writes a call as RESP.
//! - `batch.rs`: holds the encoded commands.

mod batch;
mod encoder;
mod key;
pub mod lua;
mod method;
mod missing;
mod options;
pub mod param;
mod positions;
pub mod raw;
mod script;
mod shape;
mod spec;
mod table;

pub use batch::{Arguments, Batch, Request, name_of, printable};
pub use encoder::{Encoder, MAX_PLAIN, PlainCall};
pub use key::{Key, Place};
pub use method::Command;
use method::cmd;
pub use param::Param;
pub use positions::{Keys, Timeout, Words};
pub use script::Script;
pub use shape::Shape;
pub use spec::{Access, Expiry, Merge, Move, Routing, Spec};
pub use table::{SCANS, WATCH, all, find};
