//! A socket, with or without TLS. Dropping it only closes the descriptor, which is safe after a fork.

use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrAny, SocketFlags, SocketType, sockopt};
use rustls::ClientConnection;

/// The longest that `receive` may block. Waiting in `recv` saves the `poll` of a quick reply.
pub const BRIEF_WAIT: Duration = Duration::from_millis(10);

pub struct Stream {
    socket: OwnedFd,
    tls: Option<Box<ClientConnection>>,
}

impl Stream {
    /// The socket turns writable when the connect has ended; `finish_connect` says how.
    pub fn start_connect(address: &SocketAddrAny) -> io::Result<Self> {
        let family = address.address_family();
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
        if family != AddressFamily::UNIX {
            sockopt::set_tcp_nodelay(&socket, true)?;
        }
        match net::connect(&socket, address) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(Self { socket, tls: None }),
            Err(cause) => Err(cause.into()),
        }
    }

    pub fn finish_connect(&mut self) -> io::Result<()> {
        sockopt::socket_error(&self.socket)??;
        sockopt::set_socket_timeout(&self.socket, sockopt::Timeout::Recv, Some(BRIEF_WAIT))?;
        Ok(rustix::io::ioctl_fionbio(&self.socket, false)?)
    }

    pub fn start_tls(&mut self, session: ClientConnection) {
        self.tls = Some(Box::new(session));
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    pub fn has_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Takes as much of `bytes` as it can without waiting. What it took counts as sent, even if it then fails.
    pub fn send(&mut self, bytes: &[u8], taken: &mut usize) -> io::Result<()> {
        let mut wire = Wire { socket: self.socket.as_fd(), flags: RecvFlags::DONTWAIT };
        let Some(tls) = &mut self.tls else {
            *taken += unless_blocked(wire.write(bytes))?.unwrap_or(0);
            return Ok(());
        };
        let mut rest = if tls.is_handshaking() { &[] } else { bytes };
        loop {
            let count = tls.writer().write(rest)?;
            (*taken, rest) = (*taken + count, &rest[count..]);
            if !tls.wants_write() || unless_blocked(tls.write_tls(&mut wire))?.is_none() {
                return Ok(());
            }
        }
    }

    /// Appends to `inbox`, which must have spare capacity. False if the socket had nothing.
    pub fn receive(&mut self, inbox: &mut Vec<u8>, wait_briefly: bool) -> io::Result<bool> {
        let flags = if wait_briefly { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
        let received = match &mut self.tls {
            None => net::recv(&self.socket, spare_capacity(inbox), flags).map(|(count, _)| count).map_err(Into::into),
            Some(tls) => tls.read_tls(&mut Wire { socket: self.socket.as_fd(), flags }),
        };
        match unless_blocked(received)? {
            None => return Ok(false),
            Some(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "closed by the server")),
            Some(_) => {}
        }
        if let Some(tls) = &mut self.tls {
            tls.process_new_packets()
                .map_err(|cause| io::Error::new(ErrorKind::InvalidData, format!("TLS: {cause}")))?;
            let mut plain = tls.reader();
            while let Ok(chunk @ [_, ..]) = plain.fill_buf() {
                let length = chunk.len();
                inbox.extend_from_slice(chunk);
                plain.consume(length);
            }
        }
        Ok(true)
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some),
    }
}

/// The bare socket: its writes never block and never raise SIGPIPE.
struct Wire<'a> {
    socket: BorrowedFd<'a>,
    flags: RecvFlags,
}

const SEND: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

impl Read for Wire<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(net::recv(self.socket, buffer, self.flags)?.0)
    }
}

impl Write for Wire<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(net::send(self.socket, bytes, SEND)?)
    }

    fn write_vectored(&mut self, records: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(net::sendmsg(self.socket, records, &mut Default::default(), SEND)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
