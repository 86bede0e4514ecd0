//! The buffered socket of a tracking connection. A read waits for data, or for a wakeup from any worker.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

use crate::net::stream::{RecvMode, Stream};
use crate::resp::encode;
use crate::system::background::CloseOnFork;

const READ_SIZE: usize = 16 << 10;
/// How soon to send again after a partial write. Only a very long list of prefixes causes one.
const SEND_RETRY_DELAY: Duration = Duration::from_millis(1);

pub struct TrackingSocket {
    descriptors: CloseOnFork<TrackingDescriptors>,
    write_buffer: Vec<u8>,
    read_buffer: Vec<u8>,
    /// How many bytes of `read_buffer` have been read.
    consumed: usize,
}

struct TrackingDescriptors {
    stream: Stream,
    /// Watches `stream` and the tracker's wakeup eventfd.
    epoll: OwnedFd,
}

impl TrackingSocket {
    pub fn new(stream: Stream, wakeup_fd: BorrowedFd<'_>) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &stream, EventData::new_u64(0), EventFlags::IN)?;
        // Edge-triggered, because nobody ever reads the eventfd.
        epoll::add(&epoll, wakeup_fd, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
        let descriptors = CloseOnFork::new(TrackingDescriptors { stream, epoll }, |descriptors| {
            [descriptors.stream.as_fd(), descriptors.epoll.as_fd()]
        });
        Ok(Self { descriptors, write_buffer: Vec::new(), read_buffer: Vec::new(), consumed: 0 })
    }

    /// Adds a command to the write buffer. `read` sends it before it next waits.
    pub fn queue(&mut self, command: &[&[u8]]) {
        encode::command(&mut self.write_buffer, command);
    }

    /// Reads into `buffer`. Returns 0 if a wakeup or the timeout came before any data.
    ///
    /// It reads one line at most. So the parser holds no bytes of the next message when it returns a message, and the
    /// connection can then be passed on.
    pub fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> io::Result<usize> {
        if self.consumed == self.read_buffer.len() {
            let has_unsent = self.flush()?;
            self.wait(if has_unsent { timeout.min(SEND_RETRY_DELAY) } else { timeout })?;
            self.read_buffer.clear();
            self.read_buffer.reserve(READ_SIZE);
            self.consumed = 0;
            self.descriptors
                .with(|descriptors| descriptors.stream.receive(&mut self.read_buffer, RecvMode::NonBlocking))?;
        }
        let unread = &self.read_buffer[self.consumed..];
        let mut line = unread.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        let count = io::Read::read(&mut line, buffer)?;
        self.consumed += count;
        Ok(count)
    }

    /// Returns whether this process holds no bytes that belong to the connection.
    pub fn is_drained(&self) -> bool {
        let has_whole_records =
            self.descriptors.get().is_some_and(|descriptors| descriptors.stream.tls_keys().is_some());
        self.consumed == self.read_buffer.len() && self.write_buffer.is_empty() && has_whole_records
    }

    /// Gives the stream to `pass_on`, and then closes this process's descriptor.
    pub fn close_after(mut self, pass_on: impl FnOnce(&Stream) -> io::Result<()>) -> io::Result<()> {
        self.descriptors.with(|descriptors| pass_on(&descriptors.stream))
    }

    /// Sends as much as the socket takes without blocking. Returns true if some bytes are still unsent.
    fn flush(&mut self) -> io::Result<bool> {
        self.descriptors.with(|TrackingDescriptors { stream, .. }| {
            let mut sent = 0;
            if !self.write_buffer.is_empty() || stream.has_unsent() {
                stream.send(&self.write_buffer, &mut sent)?;
            }
            self.write_buffer.drain(..sent);
            Ok(!self.write_buffer.is_empty() || stream.has_unsent())
        })
    }

    fn wait(&self, timeout: Duration) -> io::Result<()> {
        let Some(descriptors) = self.descriptors.get() else { return Ok(()) };
        let mut events = [MaybeUninit::uninit(); 2];
        match epoll::wait(&descriptors.epoll, &mut events, timeout.try_into().ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }
}
