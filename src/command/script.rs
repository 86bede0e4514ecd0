//! The extension's own Lua scripts.

pub struct Script {
    source: String,
    hash: String,
}

impl Script {
    pub fn new(parts: &[&str]) -> Self {
        // Comments stay in the files, so that they are not sent.
        let lines = parts.iter().flat_map(|part| part.lines()).map(str::trim);
        let source = lines.filter(|line| !line.is_empty() && !line.starts_with("--")).collect::<Vec<_>>().join("\n");
        Self { hash: redis::Script::new(&source).get_hash().to_owned(), source }
    }

    pub fn source(&self) -> &[u8] {
        self.source.as_bytes()
    }

    pub(super) fn hash(&self) -> &[u8] {
        self.hash.as_bytes()
    }
}
