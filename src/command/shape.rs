//! The shapes of results: how each method converts its reply to a PHP value.

/// How a reply becomes a PHP value. A "stored" string is one that is decompressed and unserialized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Bool,
    Int,
    Ints,
    Text,
    Texts,
    /// The reply as it is, except that a status becomes `true`.
    Any,
    /// Like `Any`, whatever OPT_REPLY_LITERAL says.
    AnyNeverLiteral,
    Stored,
    StoredList,
    Float,
    Floats,
    /// Alternating names and plain values, as a map.
    Pairs,
    /// Like `Pairs`, where names and values may come as statuses.
    Record,
    /// A list of `Pairs`, each of which may hold more.
    Records,
    /// Alternating fields and stored values.
    Hash,
    /// Alternating stored members and scores.
    Scores,
    /// A list of `Scores`.
    ScoresByLayer,
    /// Stored values, keyed by the fields that were asked for. Those are the last arguments.
    Fields,
    /// The name of a type, as its `REDIS_*` constant.
    Type,
    /// The text of INFO, as a map.
    Info,
    /// Stream entries, keyed by id.
    Entries,
    /// `Entries` for each stream, keyed by the stream's name.
    Streams,
    /// The reply to XAUTOCLAIM: a cursor, `Entries`, and the deleted ids.
    AutoClaim,
    /// The reply to XINFO.
    StreamInfo,
    /// A key, and the stored elements that were popped from it.
    ListPop,
    /// A key, and the stored members that were popped from it, with their scores.
    ScorePop,
    /// Members, each with its distance, hash or position.
    GeoResults,
    ClientInfo,
    ClientList,
    /// A stored value, and its length as it is stored.
    StoredAndLength,
    /// A position or a list of them, where nil counts as a nil array.
    Position,
    /// The reply to VEMB: floats, which with RAW follow the quantization's name and the vector's bytes.
    Embedding,
    /// JSON text, decoded.
    Json,
    /// The field `server` of the reply to HELLO.
    ServerName,
    /// The field `version` of the reply to HELLO.
    ServerVersion,
}

impl Shape {
    /// Whether a successful reply is always an array, so that false can only mean an error.
    pub fn is_array(self) -> bool {
        use Shape::*;
        matches!(self, Texts | StoredList | Floats | Pairs | Records | Hash | Scores | Fields | Entries | Streams)
            || matches!(
                self,
                AutoClaim | StreamInfo | ListPop | ScorePop | GeoResults | Record | ScoresByLayer | Embedding
            )
    }

    /// Returns the PHPDoc type of the result, for the stubs.
    pub(super) fn doc_type(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int | Self::Type => "int|false",
            Self::Ints => "list<int>|false",
            Self::Text | Self::ServerName | Self::ServerVersion => "string|false",
            Self::Texts => "list<string>|false",
            Self::Any | Self::Stored => "mixed",
            Self::StoredList => "list<mixed>|false",
            Self::Float => "float|false",
            Self::Floats => "list<float|false>|false",
            Self::Scores => "array<array-key, float>|false",
            Self::Entries => "array<string, array<array-key, mixed>>|false",
            Self::Streams => "array<array-key, array<string, array<array-key, mixed>>>|false",
            Self::StoredAndLength => "array{mixed, array{length: int}}|false",
            Self::Embedding => "list<float|string>|false",
            Self::Json => "array<array-key, mixed>|string|false",
            Self::Position => "list<int>|int|false",
            Self::ListPop => "array{string, list<mixed>}|false",
            Self::ScorePop => "array{string, array<array-key, float>}|false",
            _ => "array<array-key, mixed>|false",
        }
    }
}
