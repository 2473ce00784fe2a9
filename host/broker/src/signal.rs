//! Wakes the tasks that wait for a topic or a subscription to change.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use verdict_core::{SubscriptionId, TopicId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Topic(TopicId),
    Subscription(SubscriptionId),
}

#[derive(Clone, Default)]
pub struct Signals(Arc<Mutex<HashMap<Subject, Listened>>>);

#[derive(Default)]
struct Listened {
    notify: Arc<Notify>,
    listeners: usize,
}

pub struct Listener {
    signals: Signals,
    subject: Subject,
    notify: Arc<Notify>,
}

impl Signals {
    pub fn listen(&self, subject: Subject) -> Listener {
        let mut subjects = self.0.lock();
        let listened = subjects.entry(subject).or_default();
        listened.listeners += 1;
        Listener { signals: self.clone(), subject, notify: listened.notify.clone() }
    }

    pub fn wake(&self, subject: Subject) {
        let notify = self.0.lock().get(&subject).map(|listened| listened.notify.clone());
        if let Some(notify) = notify {
            notify.notify_waiters();
        }
    }
}

impl Listener {
    /// Resolves at the first change after this call, so call it before looking.
    pub fn next_change(&self) -> Notified<'_> {
        self.notify.notified()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Entry::Occupied(mut listened) = self.signals.0.lock().entry(self.subject) {
            listened.get_mut().listeners -= 1;
            if listened.get().listeners == 0 {
                listened.remove();
            }
        }
    }
}
