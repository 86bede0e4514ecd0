//! Waiting that a signal can end.
//!
//! A long wait is many short ones, and a signal that came between two of them would be missed. So signals are held
//! back for the whole wait, and let in only while `poll` sleeps. PHP's own flag for a pending handler is of no use
//! here, since profilers set it too.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr;
use std::time::Duration;

thread_local! {
    /// While signals are held back: the mask to go back to.
    static USUAL_MASK: Cell<Option<libc::sigset_t>> = const { Cell::new(None) };
    static HAS_ARRIVED: Cell<bool> = const { Cell::new(false) };
}

/// Holds signals back until it is dropped. No userland code may run meanwhile.
pub struct HeldSignals {
    is_outermost: bool,
}

impl HeldSignals {
    pub fn hold() -> Self {
        let is_outermost = USUAL_MASK.get().is_none();
        if is_outermost {
            let (mut all, mut usual) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
            // SAFETY: both pointers are to live sets, for which all zeros is a valid value.
            USUAL_MASK.set(Some(unsafe {
                libc::sigfillset(all.as_mut_ptr());
                libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), usual.as_mut_ptr());
                usual.assume_init()
            }));
            HAS_ARRIVED.set(false);
        }
        Self { is_outermost }
    }

    /// Whether a signal that has a handler came since they were first held.
    pub fn has_one_arrived(&self) -> bool {
        HAS_ARRIVED.get() || poll(&mut [], Duration::ZERO)
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        if let Some(usual) = USUAL_MASK.get().filter(|_| self.is_outermost) {
            USUAL_MASK.set(None);
            // SAFETY: the pointer is to a live set.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const usual, ptr::null_mut()) };
        }
    }
}

/// Waits until a socket is ready or the time is up. True if a signal ended the wait.
pub fn poll(sockets: &mut [libc::pollfd], timeout: Duration) -> bool {
    let seconds = timeout.as_secs().min(i32::MAX as u64);
    let timeout = libc::timespec { tv_sec: seconds as _, tv_nsec: timeout.subsec_nanos() as _ };
    let usual = USUAL_MASK.get();
    let mask = usual.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the count is the slice's length, and the other pointers are null or to live values.
    let ready = unsafe { libc::ppoll(sockets.as_mut_ptr(), sockets.len() as _, &raw const timeout, mask) };
    let was_signalled = ready < 0 && std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted;
    HAS_ARRIVED.set(HAS_ARRIVED.get() || was_signalled);
    was_signalled
}

/// Sleeps, but not through a signal.
pub fn pause(time: Duration) {
    poll(&mut [], time);
}
