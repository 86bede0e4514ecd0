//! Compression, in the formats that phpredis stores.
//!
//! Each format uses the C library that phpredis uses, so that a value gives the same bytes. That matters wherever the
//! server compares values, as in a set or in LREM.

mod lz4;
#[allow(unsafe_code)]
mod lzf;
#[cfg(test)]
mod tests;

/// The discriminants are phpredis's constants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None = 0,
    Lzf = 1,
    Zstd = 2,
    Lz4 = 3,
}

/// Bytes that look like a compressed value. Nothing has been allocated for it yet.
pub struct Compressed<'a> {
    compression: Compression,
    body: &'a [u8],
    /// The size that they claim to expand to.
    pub size: usize,
}

impl Compression {
    pub const NAMES: &[(&str, Self)] =
        &[("none", Self::None), ("lzf", Self::Lzf), ("zstd", Self::Zstd), ("lz4", Self::Lz4)];

    /// `None` where the bytes are stored as they are. A level under 1 asks for the format's default.
    pub fn compress(self, bytes: &[u8], level: i64) -> Option<Vec<u8>> {
        match self {
            Self::None => None,
            Self::Lzf => lzf::compress(bytes),
            Self::Zstd => {
                zstd::bulk::compress(bytes, level.clamp(0, (*zstd::compression_level_range().end()).into()) as i32).ok()
            }
            Self::Lz4 => lz4::compress(bytes, level),
        }
    }

    /// `None` for bytes that are not in this format. Stored values have no marker that says whether they are.
    pub fn recognize(self, bytes: &[u8]) -> Option<Compressed<'_>> {
        let (size, body) = match self {
            Self::None => return None,
            Self::Lzf => (lzf::expanded_size(bytes)?, bytes),
            Self::Zstd => (zstd::zstd_safe::get_frame_content_size(bytes).ok()??.try_into().ok()?, bytes),
            Self::Lz4 => lz4::split_header(bytes)?,
        };
        Some(Compressed { compression: self, body, size })
    }
}

impl Compressed<'_> {
    /// Allocates `size` bytes. `None` if the value turns out to be damaged.
    pub fn expand(&self) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.size];
        let written = match self.compression {
            Compression::None => None,
            Compression::Lzf => lzf::expand(self.body, &mut bytes),
            Compression::Zstd => zstd::bulk::decompress_to_buffer(self.body, &mut bytes).ok(),
            Compression::Lz4 => lz4::expand(self.body, &mut bytes),
        };
        (written == Some(self.size)).then_some(bytes)
    }
}
