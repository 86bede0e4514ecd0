//! The reports that wait for a listener, since no userland code may run in the middle of a call.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::{Report, add_observer, remove_observer};
use crate::error::Result;
use crate::exec::ClientState;
use crate::runtime;

/// Reports beyond this number are dropped. A method such as `rebalance()` makes any number of calls before it returns
/// to PHP.
const MAX_WAITING: usize = 1000;

thread_local! {
    /// The queue of each client that has a listener, by client id. The references are weak: PHP objects own the queues.
    static QUEUES: RefCell<BTreeMap<u64, Weak<ReportQueue>>> = const { RefCell::new(BTreeMap::new()) };
    /// The queue of `onEveryCall()`.
    static OF_ALL_CLIENTS: RefCell<Weak<ReportQueue>> = const { RefCell::new(Weak::new()) };
}

/// The reports for one listener.
pub struct ReportQueue {
    reports: RefCell<Vec<Report>>,
    /// Set while the listener runs. The listener's own calls are not reported, since they would trigger it endlessly.
    is_being_read: Cell<bool>,
    /// The keys of this queue in `QUEUES`. An object whose constructor runs again gets a new id.
    client_ids: RefCell<Vec<u64>>,
}

impl ReportQueue {
    pub fn open() -> Rc<Self> {
        add_observer();
        Rc::new(Self { reports: RefCell::default(), is_being_read: Cell::new(false), client_ids: RefCell::default() })
    }

    /// Makes this queue receive the reports of the client's calls, in place of any other queue.
    pub fn attach_to(self: &Rc<Self>, client: &ClientState) {
        let earlier = QUEUES.with_borrow_mut(|queues| queues.insert(client.id, Rc::downgrade(self)));
        if earlier.is_none_or(|earlier| earlier.as_ptr() != Rc::as_ptr(self)) {
            self.client_ids.borrow_mut().push(client.id);
        }
    }

    /// Makes this queue also receive the reports of every client's calls.
    pub fn attach_to_all_clients(self: &Rc<Self>) {
        OF_ALL_CLIENTS.set(Rc::downgrade(self));
    }

    pub fn of_all_clients() -> Option<Rc<Self>> {
        OF_ALL_CLIENTS.with_borrow(Weak::upgrade)
    }

    /// Returns the client's queue, or `None` if the client has no listener.
    pub(super) fn of(client: &ClientState) -> Option<Rc<Self>> {
        QUEUES.with_borrow(|queues| queues.get(&client.id)?.upgrade())
    }

    /// Empties the queue, and passes the reports to `listener` in order. An error drops the remaining reports.
    pub fn read(&self, listener: impl FnMut(Report) -> Result<()>) -> Result<()> {
        let was_being_read = self.is_being_read.replace(true);
        let result = self.reports.take().into_iter().try_for_each(listener);
        self.is_being_read.set(was_being_read);
        result
    }

    pub(super) fn add(&self, report: Report) {
        let mut reports = self.reports.borrow_mut();
        if reports.len() < MAX_WAITING && !self.is_being_read.get() {
            reports.push(report);
            runtime::request_callbacks();
        }
    }
}

impl Drop for ReportQueue {
    fn drop(&mut self) {
        remove_observer();
        // The map is gone if the thread is ending.
        let _ = QUEUES.try_with(|queues| {
            let mut queues = queues.borrow_mut();
            for id in self.client_ids.get_mut() {
                // The client may have another queue by now.
                if queues.get(id).is_some_and(|queue| queue.strong_count() == 0) {
                    queues.remove(id);
                }
            }
        });
    }
}
