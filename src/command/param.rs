//! A method's parameters: what PHP sees of each, and how it is sent.

use super::Shape;
use super::options::Opt;

/// How an argument is converted from PHP and sent. Keys get the client's prefix.
#[derive(Clone, Copy)]
pub enum ParamKind {
    Key,
    Keys,
    KeyOrKeys,
    Text,
    Texts,
    /// A value that goes through the serializer.
    Stored,
    StoredList,
    /// A map from keys to stored values.
    KeyMap,
    /// A map from fields to stored values.
    FieldMap,
    /// ZADD's variadic scores and members. The last argument, and every second one before it, is a stored member.
    Members,
    /// Variadic fields and stored values, or one map of them.
    FieldValues,
    /// A map with the argument as a `vector` and as a stored `element`. Each is left out if the argument cannot be one.
    VectorOrStored,
    /// JSON text, or an array that is encoded as JSON.
    Json,
    /// An array in which each inner array is encoded as JSON.
    JsonItems,
    Int,
    Float,
    Bool,
    /// A bool that sends a word when true.
    Flag(&'static str),
    /// An option array, with the options that it may contain.
    Options(&'static [Opt]),
    /// A scalar or an array, which is taken without coercion.
    Loose,
    /// The cursor of a scan, which is passed by reference.
    Cursor,
    /// Not converted: the method looks at the PHP value itself.
    Opaque,
}

/// A set of PHP's types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Types(u16);

impl Types {
    pub const NULL: Self = Self(1);
    pub const BOOL: Self = Self(1 << 1);
    pub const INT: Self = Self(1 << 2);
    pub const FLOAT: Self = Self(1 << 3);
    pub const STRING: Self = Self(1 << 4);
    pub const ARRAY: Self = Self(1 << 5);
    pub const CALLABLE: Self = Self(1 << 6);
    pub const VOID: Self = Self(1 << 7);
    /// Only as a return type.
    pub const FALSE: Self = Self(1 << 8);
    pub const STRING_OR_NUMBER: Self = Self::named("string|int|float");
    pub const MIXED: Self =
        Self(Self::NULL.0 | Self::BOOL.0 | Self::INT.0 | Self::FLOAT.0 | Self::STRING.0 | Self::ARRAY.0);

    /// Reads a declaration such as `array|string`.
    pub const fn named(declaration: &str) -> Self {
        let mut rest = declaration.as_bytes();
        // The length of the type name at the start of `rest`, as far as it has been scanned.
        let mut length = 0;
        let mut bits = 0;
        while !rest.is_empty() {
            if length < rest.len() && rest[length] != b'|' {
                length += 1;
                continue;
            }
            bits |= match rest.split_at(length).0 {
                b"null" => Self::NULL.0,
                b"bool" => Self::BOOL.0,
                b"false" => Self::FALSE.0,
                b"int" => Self::INT.0,
                b"float" => Self::FLOAT.0,
                b"string" => Self::STRING.0,
                b"array" => Self::ARRAY.0,
                b"callable" => Self::CALLABLE.0,
                b"void" => Self::VOID.0,
                b"mixed" => Self::MIXED.0,
                _ => 0,
            };
            rest = if length < rest.len() { rest.split_at(length + 1).1 } else { &[] };
            length = 0;
        }
        Self(bits)
    }

    /// Whether the two sets have a type in common.
    pub fn overlap(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// One parameter of a PHP method.
#[derive(Clone, Copy)]
pub struct Param {
    pub name: &'static str,
    pub kind: ParamKind,
    /// The declared type, such as `array|string`.
    pub php_type: &'static str,
    /// `php_type` as a set.
    pub types: Types,
    /// A narrower type for the stubs.
    pub doc_type: Option<&'static str>,
    /// The default value as PHP source. `None` for a required or a variadic parameter.
    pub default: Option<&'static str>,
    pub is_variadic: bool,
    /// Whether the argument may hold a password. If so, it is hidden in stack traces.
    pub is_secret: bool,
    /// A word that is sent before the argument.
    pub(super) keyword: Option<&'static str>,
    /// Whether the length of the list is sent before its items.
    pub(super) is_counted: bool,
    /// The shape that the result has if this argument is sent.
    pub(super) shape: Option<Shape>,
}

pub const fn param(name: &'static str, kind: ParamKind, php_type: &'static str) -> Param {
    Param {
        name,
        kind,
        php_type,
        types: Types::named(php_type),
        doc_type: None,
        default: None,
        is_variadic: false,
        is_secret: false,
        keyword: None,
        is_counted: false,
        shape: None,
    }
}

pub const KEY: Param = key("key");

pub const fn key(name: &'static str) -> Param {
    param(name, ParamKind::Key, "string|int")
}

pub const fn keys(name: &'static str) -> Param {
    param(name, ParamKind::Keys, "array").documented("array<string|int>")
}

pub const fn key_or_keys(name: &'static str) -> Param {
    param(name, ParamKind::KeyOrKeys, "array|string|int").documented("array<string|int>|string|int")
}

pub const fn text(name: &'static str) -> Param {
    param(name, ParamKind::Text, "string")
}

pub const fn texts(name: &'static str) -> Param {
    param(name, ParamKind::Texts, "array").documented("array<scalar>")
}

pub const fn stored(name: &'static str) -> Param {
    param(name, ParamKind::Stored, "mixed")
}

pub const fn int(name: &'static str) -> Param {
    param(name, ParamKind::Int, "int")
}

pub const fn float(name: &'static str) -> Param {
    param(name, ParamKind::Float, "float")
}

pub const fn boolean(name: &'static str) -> Param {
    param(name, ParamKind::Bool, "bool")
}

/// Defines an optional bool that sends `word` when it is true.
pub const fn flag(name: &'static str, word: &'static str) -> Param {
    param(name, ParamKind::Flag(word), "bool").or("false")
}

pub const fn loose(name: &'static str, php_type: &'static str) -> Param {
    param(name, ParamKind::Loose, php_type)
}

pub const fn array(name: &'static str) -> Param {
    loose(name, "array")
}

pub const fn callable(name: &'static str) -> Param {
    param(name, ParamKind::Opaque, "callable")
}

/// Defines an optional `?string`.
pub const fn maybe_text(name: &'static str) -> Param {
    text(name).typed("string|null").or("null")
}

/// Defines a variadic parameter whose arguments are sent as text.
pub const fn words(name: &'static str) -> Param {
    text(name).typed("mixed").variadic()
}

pub(super) const fn options(allowed: &'static [Opt]) -> Param {
    param("options", ParamKind::Options(allowed), "array|null").or("null")
}

impl Param {
    /// Makes the parameter optional. An integer that equals its default is not sent.
    pub const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn typed(self, php_type: &'static str) -> Self {
        Self { php_type, types: Types::named(php_type), ..self }
    }

    pub const fn documented(self, doc_type: &'static str) -> Self {
        Self { doc_type: Some(doc_type), ..self }
    }

    pub const fn variadic(self) -> Self {
        Self { is_variadic: true, ..self }
    }

    pub const fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    /// Sends `keyword` before the argument.
    pub(super) const fn after(self, keyword: &'static str) -> Self {
        Self { keyword: Some(keyword), ..self }
    }

    /// Sends the length of the list before its items.
    pub(super) const fn counted(self) -> Self {
        Self { is_counted: true, ..self }
    }

    /// Gives the result this shape if the argument is sent.
    pub(super) const fn shaped(self, shape: Shape) -> Self {
        Self { shape: Some(shape), ..self }
    }

    pub fn is_required(&self) -> bool {
        self.default.is_none() && !self.is_variadic
    }
}
