//! One connection as a state machine that never waits. It knows what each coming reply is for, so
//! that no reply can reach another call. After an `Err` it must be dropped.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::net::SocketAddrAny;
use smallvec::{SmallVec, smallvec};

use super::server_batch::{Cause, Expect, Failure, ServerBatch, Setup, write_select};
use super::stream::{Patience, Stream};
use super::{dial, tls};
use crate::config::Server;
use crate::resp::{ErrorCode, ErrorLine, MAX_DEPTH, Reply, ScanError, Scanner, encode};
use crate::runtime;

type Step<T = ()> = Result<T, Failure>;

const READ_SIZE: usize = 16 * 1024;
const SMALL: usize = 1024;
/// A connection that owes replies and has said nothing for this long is given up.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

pub struct Connection {
    pub server: Arc<Server>,
    pub last_used: Instant,
    pub reusable: bool,
    pub is_personalized: bool,
    stream: Stream,
    /// While the connect is under way: the addresses that are left to try, the next one last.
    dialing: Option<Vec<SocketAddrAny>>,
    /// Until connect, TLS and login are done: when they began.
    opening_since: Option<Instant>,
    addresses_tried: u32,
    outbox: Vec<u8>,
    written: usize,
    inbox: Vec<u8>,
    consumed: usize,
    scanner: Scanner,
    expected: VecDeque<Expect>,
    open_setups: usize,
    db: u32,
    proven_dbs: SmallVec<[u32; 4]>,
    multi_proven: bool,
    has_answered: bool,
    silent_since: Option<Instant>,
}

impl Connection {
    /// `patience` is how long the caller would wait for it.
    pub fn open(server: &Arc<Server>, patience: Duration) -> Step<Box<Self>> {
        let mut addresses = dial::addresses(&server.host, patience).map_err(cannot_connect)?;
        addresses.reverse();
        let stream = dial_next(&mut addresses, ErrorKind::AddrNotAvailable.into())?;
        let now = Instant::now();
        let mut connection = Box::new(Self {
            server: Arc::clone(server),
            last_used: now,
            reusable: true,
            is_personalized: false,
            stream,
            dialing: Some(addresses),
            opening_since: Some(now),
            addresses_tried: 1,
            outbox: Vec::new(),
            written: 0,
            inbox: Vec::new(),
            consumed: 0,
            scanner: Scanner::default(),
            expected: VecDeque::new(),
            open_setups: 0,
            db: 0,
            proven_dbs: smallvec![0],
            multi_proven: false,
            has_answered: false,
            silent_since: None,
        });
        if let Some(login) = &server.credentials {
            match &login.user {
                Some(user) => connection.setup(Setup::Login, &[b"AUTH", user, &login.password]),
                None => connection.setup(Setup::Login, &[b"AUTH", &login.password]),
            }
        }
        if server.must_be_primary {
            connection.setup(Setup::Role, &[b"ROLE"]);
        }
        Ok(connection)
    }

    fn setup(&mut self, setup: Setup, command: &[&[u8]]) {
        encode::command(&mut self.outbox, command);
        self.expected.push_back(Expect::Setup(setup));
        self.open_setups += 1;
    }

    /// Proves, once on a socket, what `batch` relies on. Sent blindly behind a refused SELECT or MULTI, its
    /// commands would run in the wrong db or outside the transaction.
    pub fn prepare(&mut self, batch: &ServerBatch) {
        for &db in &batch.dbs {
            if !self.proven_dbs.contains(&db) {
                self.setup(Setup::Select(db), &[b"SELECT", itoa::Buffer::new().format(db).as_bytes()]);
                self.proven_dbs.push(db);
                self.db = db;
            }
        }
        if batch.transacts && !mem::replace(&mut self.multi_proven, true) {
            self.setup(Setup::Multi, &[b"MULTI"]);
            self.setup(Setup::Multi, &[b"EXEC"]);
        }
    }

    pub fn is_ready(&self) -> bool {
        self.dialing.is_none() && self.open_setups == 0 && !self.stream.is_handshaking()
    }

    /// Queues the batch's commands on a ready connection, and returns where they start in the outbox.
    pub fn load(&mut self, batch: &mut ServerBatch) -> usize {
        if self.opening_since.take().is_some() {
            dial::note_success(&self.server.host);
        }
        if let Some(&db) = batch.dbs.first().filter(|&&db| db != self.db) {
            write_select(&mut self.outbox, db);
            self.expected.push_back(Expect::Select);
        }
        self.is_personalized |= batch.personalizes;
        self.db = batch.last_db.unwrap_or(self.db);
        let start = self.outbox.len();
        if start == 0 {
            self.outbox = mem::take(&mut batch.out);
        } else {
            self.outbox.append(&mut batch.out);
        }
        for &expect in &batch.expects {
            self.expected.push_back(expect);
        }
        start
    }

    pub fn written(&self) -> usize {
        self.written
    }

    pub fn is_dialing(&self) -> bool {
        self.dialing.is_some()
    }

    pub fn has_unsent(&self) -> bool {
        self.stream.has_unsent() || (self.written < self.outbox.len() && !self.stream.is_handshaking())
    }

    pub fn expects_replies(&self) -> bool {
        !self.expected.is_empty()
    }

    pub fn owed(&self) -> usize {
        self.expected.iter().map(|expect| if let Expect::Discard(count) = expect { *count } else { 0 }).sum()
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        let mut interest = PollFlags::IN;
        interest.set(PollFlags::OUT, self.is_dialing() || self.has_unsent());
        PollFd::new(&self.stream, interest)
    }

    /// When the current stage of opening runs out of time. The addresses of a name share the timeout.
    pub fn opening_deadline(&self, timeout: Duration) -> Option<Instant> {
        let since = self.opening_since?;
        let left = self.dialing.as_ref().map_or(0, Vec::len) as u32;
        Some(since + timeout * self.addresses_tried / (self.addresses_tried + left))
    }

    pub fn opening_since(&self) -> Option<Instant> {
        self.opening_since
    }

    /// For a connection that lay half open in the pool: that time was not the server's doing.
    pub fn restart_opening_clock(&mut self, now: Instant) {
        self.opening_since = self.opening_since.map(|_| now);
    }

    pub fn postpone_opening_clock(&mut self, delay: Duration) {
        self.opening_since = self.opening_since.map(|since| since + delay);
    }

    /// Moves on to the next address, if there is one.
    pub fn redial(&mut self, cause: io::Error) -> Step {
        self.stream = dial_next(self.dialing.get_or_insert_default(), cause)?;
        self.addresses_tried += 1;
        Ok(())
    }

    pub fn finish_dialing(&mut self) -> Step {
        if let Err(cause) = self.stream.finish_connect() {
            return self.redial(cause);
        }
        self.dialing = None;
        if let Some(options) = &self.server.tls {
            let session = tls::Session::start(&self.server, options).map_err(|cause| self.broken(&cause))?;
            self.stream.tls = Some(Box::new(session));
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Step {
        if self.is_dialing() || !self.has_unsent() {
            return Ok(());
        }
        self.stream.send(&self.outbox[self.written..], &mut self.written).map_err(|cause| self.broken(&cause))
    }

    /// Reads once, and gives the replies that became whole to `batch`. False if the socket had nothing.
    pub fn receive(&mut self, batch: &mut ServerBatch, room: &mut usize, wait_briefly: bool) -> Step<bool> {
        let wanted = self.scanner.missing().max(READ_SIZE / 4);
        if self.inbox.capacity() - self.inbox.len() < wanted && self.inbox.try_reserve(wanted.max(READ_SIZE)).is_err() {
            return Err(unreadable(ScanError::TooLarge));
        }
        match self.stream.receive(&mut self.inbox, if wait_briefly { Patience::Brief } else { Patience::None }) {
            Ok(true) => self.silent_since = None,
            Ok(false) => return Ok(false),
            Err(cause) => return Err(self.broken(&cause)),
        }
        while self.consumed < self.inbox.len() {
            if self.expected.is_empty() && !batch.listens {
                self.reusable = false;
                break;
            }
            let length = match self.scanner.scan(&self.inbox[self.consumed..], room) {
                Ok(Some(length)) => length,
                Ok(None) => break,
                Err(error) => match if error == ScanError::TooLarge { runtime::reclaim_memory() } else { 0 } {
                    0 => return Err(unreadable(error)),
                    won => {
                        *room = room.saturating_add(won);
                        continue;
                    }
                },
            };
            match self.expected.front_mut() {
                // The middle of a pipeline.
                Some(Expect::Keep(left @ 2..)) if self.inbox[self.consumed] != b'-' => {
                    (*left, self.has_answered) = (*left - 1, true);
                    batch.replies.push(self.consumed..self.consumed + length);
                    self.consumed += length;
                }
                _ => self.deliver(length, batch)?,
            }
        }
        Ok(true)
    }

    #[inline]
    fn deliver(&mut self, length: usize, batch: &mut ServerBatch) -> Step {
        let span = self.consumed..self.consumed + length;
        let reply = Reply(&self.inbox[span.clone()]);
        self.consumed = span.end;
        if let Some(line) = reply.error() {
            batch.has_errors = true;
            if !self.has_answered && line.code() == ErrorCode::TooManyClients {
                return Err(cannot_connect(line.text()));
            }
            // A new socket, to a name looked up afresh, may reach the new primary. The other two may be last words.
            if matches!(line.code(), ErrorCode::ReadOnly | ErrorCode::ProtocolError | ErrorCode::NoAuth) {
                self.reusable = false;
                dial::forget_addresses(&self.server.host);
            }
        }
        self.has_answered = true;
        let expect = match self.expected.front_mut() {
            Some(run @ (Expect::Keep(2..) | Expect::Discard(2..))) => {
                if let Expect::Keep(count) | Expect::Discard(count) = run {
                    *count -= 1;
                }
                Some(*run)
            }
            _ => self.expected.pop_front(),
        };
        match expect {
            Some(Expect::Keep(_)) | None => batch.replies.push(span),
            Some(Expect::Discard(_)) => {}
            Some(Expect::Select) if reply.is("OK") => {}
            Some(Expect::Select) => {
                return Err(Failure::new(Cause::Lost, format!("SELECT failed: {}", self.explain(reply))));
            }
            Some(Expect::Setup(setup)) => {
                self.check_setup(setup, reply)?;
                self.open_setups -= 1;
            }
        }
        Ok(())
    }

    #[cold]
    fn check_setup(&self, setup: Setup, reply: Reply<'_>) -> Step {
        let code = reply.error().map(ErrorLine::code);
        let (cause, what) = match (setup, code) {
            (Setup::Login | Setup::Select(_), _) if reply.is("OK") => return Ok(()),
            // Where ROLE is denied, a replica shows itself by READONLY.
            (Setup::Role, Some(ErrorCode::NoPermission | ErrorCode::UnknownCommand)) => return Ok(()),
            (Setup::Role, None) if reply.fields::<1>()[0].is("master") => return Ok(()),
            (Setup::Role, None) => return Err(cannot_connect("the server is not a primary")),
            (Setup::Multi, None) => return Ok(()),
            (_, Some(ErrorCode::NoAuth)) => (Cause::LoginRefused, "the server needs a login".to_owned()),
            (Setup::Multi, _) => (Cause::Denied, "cannot start a transaction".to_owned()),
            (Setup::Role, _) => (Cause::Unreached, "cannot check the server's role".to_owned()),
            (_, code) if code.is_none_or(ErrorCode::is_passing) => (Cause::Unreached, "cannot connect".to_owned()),
            (Setup::Login, _) => (Cause::LoginRefused, "login failed".to_owned()),
            (Setup::Select(db), _) => (Cause::Misconfigured, format!("cannot select db {db}")),
        };
        let lacks_password = self.server.credentials.as_ref().is_some_and(|login| login.password.is_empty());
        let hint = match cause {
            Cause::LoginRefused if lacks_password => {
                " (a user was given with no password; a password alone is written redis://:password@host)"
            }
            _ => "",
        };
        Err(Failure::new(cause, format!("{what}: {}{hint}", self.explain(reply))))
    }

    fn explain(&self, reply: Reply<'_>) -> String {
        let text = reply.error().map_or_else(|| "unexpected reply".to_owned(), ErrorLine::text);
        // Hiding a very short password would garble the message, and so give it away.
        match self.server.credentials.as_ref().filter(|login| login.password.len() > 4) {
            Some(login) => text.replace(&*String::from_utf8_lossy(&login.password), "***"),
            None => text,
        }
    }

    #[cold]
    fn broken(&self, cause: &io::Error) -> Failure {
        // In TLS 1.3 a server turns down the client's certificate only after the handshake.
        let turned_down = !self.has_answered && cause.kind() == ErrorKind::PermissionDenied;
        match self.opening_since {
            Some(_)
                if self.stream.is_handshaking()
                    && !matches!(cause.kind(), ErrorKind::InvalidData | ErrorKind::PermissionDenied) =>
            {
                cannot_connect(format_args!("TLS handshake: {cause}"))
            }
            _ if turned_down => Failure { cause: Cause::Misconfigured, ..cannot_connect(cause) },
            Some(_) => cannot_connect(cause),
            _ => Failure::new(Cause::Lost, format!("connection lost: {cause}")),
        }
    }

    /// Looks at a pooled connection without waiting, and takes in the replies that it owed.
    pub fn is_alive(&mut self, now: Instant) -> bool {
        if self.is_dialing() {
            return true;
        }
        let mut nobody = ServerBatch::new(Arc::clone(&self.server), Duration::ZERO);
        let mut room = 1 << 20;
        loop {
            match self.receive(&mut nobody, &mut room, false) {
                Ok(true) if self.reusable => self.restart_opening_clock(now),
                Ok(false) => return self.silent_since.is_none_or(|since| now - since < LONGEST_SILENCE),
                _ => return false,
            }
        }
    }

    /// Hands the received bytes to `batch`. No buffer that grew for this call stays behind.
    pub fn unload(&mut self, batch: &mut ServerBatch, now: Instant) {
        let (consumed, written) = (mem::take(&mut self.consumed), mem::take(&mut self.written));
        if consumed <= SMALL && self.inbox.capacity() <= READ_SIZE {
            // Copying a small reply costs less than a new read buffer would.
            batch.buffer = self.inbox[..consumed].to_vec();
            self.inbox.drain(..consumed);
        } else {
            batch.buffer = mem::take(&mut self.inbox);
            self.inbox = batch.buffer[consumed..].to_vec();
        }
        self.outbox = self.outbox[written..].to_vec();
        self.last_used = now;
        if self.expects_replies() {
            self.silent_since.get_or_insert(now);
            for expect in &mut self.expected {
                if let Expect::Keep(count) = *expect {
                    *expect = Expect::Discard(count);
                }
            }
        } else if self.expected.capacity() > 64 {
            self.expected = VecDeque::new();
        }
    }

    /// Hands over the replies that came before a failure.
    pub fn salvage(&mut self, batch: &mut ServerBatch) {
        batch.buffer = mem::take(&mut self.inbox);
    }
}

fn dial_next(addresses: &mut Vec<SocketAddrAny>, mut last_cause: io::Error) -> Step<Stream> {
    while let Some(address) = addresses.pop() {
        match Stream::start_connect(&address) {
            Ok(stream) => return Ok(stream),
            Err(cause) => last_cause = cause,
        }
    }
    Err(cannot_connect(last_cause))
}

pub fn cannot_connect(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::Unreached, format!("cannot connect: {cause}"))
}

fn unreadable(error: ScanError) -> Failure {
    match error {
        ScanError::Malformed => Failure::new(Cause::Lost, "protocol error: the reply is malformed"),
        ScanError::TooDeep => {
            Failure::new(Cause::Oversized, format!("the reply is nested too deep, over {MAX_DEPTH} levels"))
        }
        ScanError::TooLarge => {
            Failure::new(Cause::Oversized, "the reply is too large for what is left of memory_limit")
        }
    }
}
