//! The command table. From one row come the PHP method, its stub, its encoding, its routing, whether it
//! may be repeated, and the shape of its result.

mod encoder;
mod options;
pub mod param;
pub mod raw;
mod table;

pub use encoder::{Arguments, Encoded, Encoder, MOST_PLAIN, Request, Wait};
pub use param::Param;
pub use table::{SCANS, WATCH, all};

use encoder::Head;

use crate::error::Result;
use crate::value::Value;

/// How a reply becomes a PHP value. "Stored" strings go through the serializer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Bool,
    Int,
    Ints,
    Text,
    Texts,
    /// As it comes, with a status as `true`.
    Any,
    Stored,
    StoredList,
    Float,
    Floats,
    /// Alternating names and plain values, as a map.
    Pairs,
    /// A list of `Pairs`, each of which may hold more.
    Records,
    /// Alternating fields and stored values.
    Hash,
    /// Alternating stored members and scores.
    Scores,
    /// Stored values, keyed by the fields that were asked for.
    Fields,
    Type,
    Info,
    /// `Info` for each shard.
    InfoByShard,
    Entries,
    Streams,
    AutoClaim,
    StreamInfo,
    ListPop,
    ScorePop,
    /// Members, each with its distance, hash or position.
    Places,
    ClientInfo,
    ClientList,
}

impl Shape {
    fn doc_type(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int | Self::Type => "int|false",
            Self::Ints => "list<int>|false",
            Self::Text => "string|false",
            Self::Texts => "list<string>|false",
            Self::Any | Self::Stored => "mixed",
            Self::StoredList => "list<mixed>|false",
            Self::Float => "float|false",
            Self::Floats => "list<float|false>|false",
            Self::Scores => "array<array-key, float>|false",
            Self::Entries => "array<string, array<array-key, mixed>>|false",
            Self::Streams => "array<array-key, array<string, array<array-key, mixed>>>|false",
            Self::ListPop => "array{string, list<mixed>}|false",
            Self::ScorePop => "array{string, array<array-key, float>}|false",
            _ => "array<array-key, mixed>|false",
        }
    }
}

/// How the replies of several shards become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    InKeyOrder,
    Sum,
    /// They are all alike.
    First,
    Concat,
    /// Lists of 0 and 1, where 1 must hold on every shard.
    Everywhere,
    ByShard,
    AnyOne,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Rename,
    RenameNx,
    Copy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// To the one shard of its keys.
    Keys,
    /// Like `Keys`, and it reads more keys by pattern; `tagged` if all patterns have its key's tag.
    Patterns {
        tagged: bool,
    },
    /// Each shard gets its own keys.
    Split(Merge),
    EveryShard(Merge),
    /// It is about one server, so the caller must choose one.
    OneServer,
    Move(Move),
    /// It was given an empty list, so it is not sent.
    Nowhere,
}

pub type Builder = fn(&mut Encoder<'_>, &[Value<'_>]) -> Result<()>;

pub struct Command {
    /// The PHP method. In upper case it is also the Redis command.
    pub name: &'static str,
    pub params: &'static [Param],
    pub doc: &'static str,
    head: Head,
    shape: Shape,
    routing: Routing,
    is_read: bool,
    returns: Option<&'static str>,
    /// Writes the arguments where the parameters do not say it all.
    builder: Option<Builder>,
    /// The builder does something special only with optional arguments.
    builds_options: bool,
}

const fn cmd(name: &'static str, params: &'static [Param], shape: Shape, doc: &'static str) -> Command {
    Command {
        name,
        params,
        doc,
        head: Head::of(name.as_bytes()),
        shape,
        routing: Routing::Keys,
        is_read: false,
        returns: None,
        builder: None,
        builds_options: false,
    }
}

impl Command {
    /// It changes nothing, so it may be sent again.
    const fn read(self) -> Self {
        Self { is_read: true, ..self }
    }

    const fn routed(self, routing: Routing) -> Self {
        Self { routing, ..self }
    }

    const fn split(self, merge: Merge) -> Self {
        self.routed(Routing::Split(merge))
    }

    const fn every(self, merge: Merge) -> Self {
        self.routed(Routing::EveryShard(merge))
    }

    const fn server(self) -> Self {
        self.routed(Routing::OneServer)
    }

    const fn with(self, builder: Builder) -> Self {
        Self { builder: Some(builder), ..self }
    }

    const fn with_options(self, builder: Builder) -> Self {
        Self { builds_options: true, ..self.with(builder) }
    }

    /// If a call with just the required arguments, all strings, is sent as it is, with its key first: how many.
    pub fn plain_arity(&self) -> Option<usize> {
        let required = self.params.iter().take_while(|param| param.is_required()).count();
        let is_plain = |(position, param): (usize, &Param)| match param.kind {
            param::ParamKind::Key => position == 0,
            param::ParamKind::Text | param::ParamKind::Stored => position > 0 && param.keyword.is_none(),
            _ => false,
        };
        let is_direct = self.routing == Routing::Keys && (self.builder.is_none() || self.builds_options);
        (is_direct && (1..=MOST_PLAIN).contains(&required) && self.params[..required].iter().enumerate().all(is_plain))
            .then_some(required)
    }

    const fn returns(self, doc_type: &'static str) -> Self {
        Self { returns: Some(doc_type), ..self }
    }

    pub fn doc_type(&self) -> &'static str {
        self.returns.unwrap_or(self.shape.doc_type())
    }
}
