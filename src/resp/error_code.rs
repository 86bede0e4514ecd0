//! Classifies a server's error replies. No other module interprets their text.

use memchr::memmem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
    Moved,
    Ask,
    TryAgain,
    ClusterDown,
    CrossSlot,
    ReadOnly,
    /// A blocked client was released because its server became a replica.
    Unblocked,
    NoReplicas,
    MasterDown,
    Loading,
    /// Another client's script is running.
    Busy,
    OutOfMemory,
    CannotPersist,
    NoAuth,
    NoPermission,
    NoScript,
    KeyExists,
    /// RESTORE was given a dump from another server version or product.
    UnreadableDump,
    NoSuchKey,
    UnknownCommand,
    TooManyClients,
    ProtocolError,
    /// Sent by the extension's own guard script: the key's shard has been handed over to a new layout.
    HandedOver,
    Other,
}

/// How the server's own messages start. The first match wins. A bare code is not always enough, since a script may
/// return the same code after it has written.
const MESSAGE_PREFIXES: [(&str, ErrorCode); 27] = [
    ("MOVED ", ErrorCode::Moved),
    ("ASK ", ErrorCode::Ask),
    ("TRYAGAIN Multiple keys request", ErrorCode::TryAgain),
    ("CLUSTERDOWN The cluster", ErrorCode::ClusterDown),
    ("CLUSTERDOWN Hash slot", ErrorCode::ClusterDown),
    ("CROSSSLOT ", ErrorCode::CrossSlot),
    ("ERR CROSSSLOT ", ErrorCode::CrossSlot),
    ("READONLY You can't write", ErrorCode::ReadOnly),
    ("UNBLOCKED ", ErrorCode::Unblocked),
    ("NOREPLICAS Not enough", ErrorCode::NoReplicas),
    ("MASTERDOWN Link with", ErrorCode::MasterDown),
    ("LOADING ", ErrorCode::Loading),
    ("BUSY ", ErrorCode::Busy),
    ("OOM ", ErrorCode::OutOfMemory),
    ("MISCONF ", ErrorCode::CannotPersist),
    ("NOAUTH ", ErrorCode::NoAuth),
    ("NOPERM ", ErrorCode::NoPermission),
    ("NOSCRIPT ", ErrorCode::NoScript),
    ("BUSYKEY ", ErrorCode::KeyExists),
    ("ERR DUMP payload version", ErrorCode::UnreadableDump),
    ("ERR Bad data format", ErrorCode::UnreadableDump),
    ("ERR no such key", ErrorCode::NoSuchKey),
    ("ERR unknown command", ErrorCode::UnknownCommand),
    ("ERR max number of clients", ErrorCode::TooManyClients),
    ("ERR Protocol error: unauthenticated", ErrorCode::NoAuth),
    ("ERR Protocol error", ErrorCode::ProtocolError),
    ("HANDEDOVER the shard", ErrorCode::HandedOver),
];

/// The text of an error reply, without its leading minus.
#[derive(Clone, Copy)]
pub struct ErrorLine<'a>(pub &'a [u8]);

impl ErrorLine<'_> {
    /// The cause of the error, even if it was raised inside a script. Redis 6 wraps such a cause in an `ERR` of its
    /// own, and puts it after `: -`.
    pub fn code(self) -> ErrorCode {
        let is_wrapped = self.0.starts_with(b"ERR Error running script");
        let cause = if is_wrapped && let Some(at) = memmem::find(self.0, b": -") { &self.0[at + 3..] } else { self.0 };
        let known = MESSAGE_PREFIXES.iter().find(|(prefix, _)| cause.starts_with(prefix.as_bytes()));
        known.map_or(ErrorCode::Other, |&(_, code)| code)
    }

    /// Whether a running script raised the error. A failed script is not rolled back, so it may have written.
    fn is_from_inside_script(self) -> bool {
        self.contains("user_script") || self.contains("user_function")
    }

    /// Whether a script has called a command with a wrong number of arguments.
    pub fn lacks_arguments_in_script(self) -> bool {
        self.contains("Wrong number of args calling")
    }

    /// Whether the server itself refused to start the command. False for a script's error that only resembles a
    /// refusal.
    pub fn proves_nothing_ran(self) -> bool {
        let is_exact = match self.code() {
            ErrorCode::Loading => self.contains(" is loading the dataset"),
            ErrorCode::Unblocked => self.contains("UNBLOCKED force unblock"),
            code => code != ErrorCode::Other,
        };
        is_exact && !self.is_from_inside_script()
    }

    /// Whether the command itself is at fault, and not the server or the login. phpredis returns false for these errors
    /// instead of throwing.
    pub fn is_about_command(self) -> bool {
        let codes = ["ERR", "NOSCRIPT", "NOQUORUM", "NOGOODSLAVE", "WRONGTYPE", "BUSYGROUP", "NOGROUP"];
        let is_about_login = self.0.starts_with(b"ERR AUTH") || self.code() == ErrorCode::NoAuth;
        codes.iter().any(|code| self.0.starts_with(code.as_bytes())) && !is_about_login
    }

    /// Whether the error says that `command`, given in lower case, is removed or denied. Hosting providers word that in
    /// many ways.
    pub fn refuses_command(self, command: &str) -> bool {
        let line = self.0.to_ascii_lowercase();
        let has = |words: &str| memmem::find(&line, words.as_bytes()).is_some();
        let may_be_refusal = has("noperm") || line.starts_with(b"err");
        self.code() == ErrorCode::UnknownCommand || (may_be_refusal && has("command") && has(command))
    }

    /// Whether twemproxy reports that a backend failed. It sends `ERR` followed by the system's text for an errno.
    pub fn is_backend_failure(self) -> bool {
        const HIGHEST_ERRNO: i32 = 133;
        /// The proxy may run on another C library. These are the errors of sockets that glibc and musl word
        /// differently, and twemproxy's own word for no errno.
        const OTHER_TEXTS: [&str; 16] = [
            "Address not available",
            "Cannot allocate memory",
            "Cannot assign requested address",
            "Host is unreachable",
            "Network dropped connection on reset",
            "Network is unreachable",
            "Network unreachable",
            "No file descriptors available",
            "No route to host",
            "Operation timed out",
            "Out of memory",
            "Socket not connected",
            "Software caused connection abort",
            "Too many open files",
            "Transport endpoint is not connected",
            "unknown",
        ];
        static TEXTS: std::sync::LazyLock<Vec<String>> = std::sync::LazyLock::new(|| {
            let text = |number| std::io::Error::from_raw_os_error(number).to_string();
            (0..=HIGHEST_ERRNO).map(|number| text(number).replace(&format!(" (os error {number})"), "")).collect()
        });
        let Some(cause) = self.0.strip_prefix(b"ERR ") else { return false };
        cause.starts_with(b"Connection ")
            || TEXTS.iter().map(String::as_str).chain(OTHER_TEXTS).any(|text| text.as_bytes() == cause)
    }

    /// The slot, host and port of a MOVED or an ASK.
    pub fn redirect(&self) -> Option<(u32, &str, u16)> {
        let (slot, address) = str::from_utf8(self.0).ok()?.split_once(' ')?.1.split_once(' ')?;
        let (host, port) = address.rsplit_once(':')?;
        Some((slot.parse().ok()?, host, port.parse().ok()?))
    }

    /// The message, without the arguments that "unknown command" echoes. They may hold values and passwords.
    pub fn text(self) -> String {
        let end = memmem::find(self.0, b", with args beginning with").unwrap_or(self.0.len());
        String::from_utf8_lossy(&self.0[..end]).into_owned()
    }

    fn contains(self, words: &str) -> bool {
        memmem::find(self.0, words.as_bytes()).is_some()
    }
}

impl ErrorCode {
    /// Whether a Cluster node says that it cannot serve the command's slot right now.
    pub fn is_redirect(self) -> bool {
        matches!(self, Self::Moved | Self::Ask | Self::TryAgain | Self::ClusterDown)
    }

    /// Whether the error goes away with time, as after a restart, a failover or a full server.
    pub fn is_transient(self) -> bool {
        use ErrorCode::*;
        matches!(self, TryAgain | ClusterDown | ReadOnly | Unblocked | NoReplicas | MasterDown | Loading)
            || matches!(self, Busy | OutOfMemory | CannotPersist)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> ErrorLine<'_> {
        ErrorLine(text.as_bytes())
    }

    #[test]
    fn a_cause_is_found_inside_the_script_errors_of_redis_6_and_7() {
        for text in [
            "ERR Error running script (call to f_1): @user_script:1: @user_script: 1: -OOM command not allowed",
            "OOM command not allowed when used memory > 'maxmemory'. script: 1, on @user_script:1.",
        ] {
            assert_eq!((line(text).code(), line(text).is_from_inside_script()), (ErrorCode::OutOfMemory, true));
        }
        assert!(!line("OOM command not allowed").is_from_inside_script());
        assert_eq!(line("TRYAGAIN later").code(), ErrorCode::Other);
    }

    #[test]
    fn a_code_that_a_script_returns_proves_nothing() {
        assert!(line("LOADING Valkey is loading the dataset in memory").proves_nothing_ran());
        for text in ["LOADING cache is warming", "UNBLOCKED job 7", "READONLY mode", "NOREPLICAS left"] {
            assert!(!line(text).proves_nothing_ran(), "{text}");
        }
    }

    #[test]
    fn the_errors_of_twemproxy_are_told_from_those_of_redis() {
        for text in ["ERR Invalid argument", "ERR Connection refused", "ERR Cannot allocate memory", "ERR unknown"] {
            assert!(line(text).is_backend_failure(), "{text}");
        }
        for text in ["ERR unknown command 'x'", "ERR syntax error", "ERR no such key", "ERR Invalid arguments"] {
            assert!(!line(text).is_backend_failure(), "{text}");
        }
    }
}
