//! What a connection's channels share: who it is, what it has published, and what awaits a commit.

use std::collections::{HashSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use verdict_node::rules::{Name, Subscription, SubscriptionId};
use verdict_node::{Broker, Commit, Router};

use crate::error::{Code, Result};
use crate::handshake::Terms;
use crate::outlet::Outlet;
use crate::reply::{self, Reply};
use crate::reply_to::Addresses;

/// Past this, the connection waits for the journal before it reads on.
const MAX_COMMITS: usize = 1024;
const DISK_RECHECK: Duration = Duration::from_millis(500);
/// Unread output that is tolerated on top of one message of the greatest size.
const MAX_UNREAD_BYTES: usize = 8 << 20;

pub struct Session {
    /// Owns its exclusive queues.
    pub id: u64,
    pub peer: SocketAddr,
    pub terms: Terms,
    pub broker: Broker,
    pub outlet: Arc<Outlet>,
    pub addresses: Addresses,
    pub router: Router,
    pub exclusive_queues: HashSet<SubscriptionId>,
    /// Some delivery may have a deadline, so they have to be watched.
    pub has_deadlines: bool,
    /// For the publishes that the router has buffered.
    confirms: Vec<Confirms>,
    commits: VecDeque<(Commit, Vec<Confirms>)>,
}

/// One answer to consecutive publishes on a channel.
struct Confirms {
    channel: u16,
    last_tag: u64,
    multiple: bool,
    accepted: bool,
}

/// A number that this process has not used before.
pub fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn unique_name(prefix: &str) -> String {
    prefix.chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(22)).collect()
}

pub fn max_unread_bytes(broker: &Broker) -> usize {
    broker.config().max_message_bytes as usize + MAX_UNREAD_BYTES
}

impl Session {
    pub fn new(peer: SocketAddr, terms: Terms, broker: Broker, addresses: Addresses) -> Session {
        Session {
            id: unique_number(),
            peer,
            outlet: Arc::new(Outlet::new(terms.frame_max)),
            router: broker.router(terms.vhost.clone()),
            terms,
            broker,
            addresses,
            exclusive_queues: HashSet::new(),
            has_deadlines: false,
            confirms: Vec::new(),
            commits: VecDeque::new(),
        }
    }

    pub fn name(&self, local: &str) -> Name {
        Name::new(&self.terms.vhost, local)
    }

    /// Looks at a queue that this connection may use.
    pub fn queue<T>(&self, name: &str, look: impl FnOnce(&Subscription) -> T) -> Result<T> {
        let name = self.name(name);
        Ok(self.broker.catalog(|catalog| catalog.queue_open_to(&name, Some(self.id)).map(look))?)
    }

    /// Notes an exclusive queue. Now and then, it forgets those that have gone.
    pub fn own(&mut self, queue: SubscriptionId) {
        let owned = &mut self.exclusive_queues;
        if owned.len() == owned.capacity() {
            let _ = self.broker.catalog(|catalog| {
                owned.retain(|&id| catalog.subscriptions.get(id).is_some());
                Ok(())
            });
            owned.reserve(owned.len());
        }
        owned.insert(queue);
    }

    pub fn max_unread_bytes(&self) -> usize {
        max_unread_bytes(&self.broker)
    }

    /// A client that asks for answers and reads none must not make them pile up.
    pub fn is_backed_up(&self) -> bool {
        self.outlet.waiting_bytes() > self.max_unread_bytes()
    }

    /// Answers a publish once it is committed. Answers go out in order, so one that covers several
    /// can never cover a nack.
    pub fn confirm_later(&mut self, channel: u16, tag: u64, accepted: bool) {
        match self.confirms.last_mut() {
            Some(last) if (last.channel, last.accepted) == (channel, accepted) => {
                (last.last_tag, last.multiple) = (tag, true);
            }
            _ => self.confirms.push(Confirms { channel, last_tag: tag, multiple: false, accepted }),
        }
    }

    /// Makes whatever comes next on this connection wait for these.
    pub fn follow(&mut self, commits: impl IntoIterator<Item = Commit>) {
        self.commits.extend(commits.into_iter().map(|commit| (commit, Vec::new())));
    }

    /// Sends what was published to the journal. While the disk is nearly full, this does not return.
    pub async fn flush(&mut self) -> Result<()> {
        if self.router.buffered_bytes() > 0
            || !self.confirms.is_empty()
            || self.router.holds_others_up()
        {
            let commit = self.flush_when_there_is_space().await?;
            self.commits.push_back((commit, std::mem::take(&mut self.confirms)));
        }
        while self.commits.len() > MAX_COMMITS {
            self.next_commit().await?;
        }
        Ok(())
    }

    async fn flush_when_there_is_space(&mut self) -> Result<Commit> {
        let mut blocked = false;
        loop {
            let flushed = self.router.flush().await;
            let full = matches!(flushed, Err(verdict_node::Error::DiskFull { .. }));
            if std::mem::replace(&mut blocked, full) != full && self.terms.understands_blocked {
                self.outlet
                    .send(0, if full { Reply::Blocked("low on disk") } else { reply::UNBLOCKED });
            }
            if !full {
                return Ok(flushed?);
            }
            self.await_commits().await?;
            if tokio::time::timeout(DISK_RECHECK, self.outlet.closed()).await.is_ok() {
                return Err(
                    Code::ConnectionForced.because("the socket failed while it was blocked")
                );
            }
        }
    }

    /// Waits for the oldest commit, and confirms it. With none, it waits for ever.
    /// Cancelling this loses nothing.
    pub async fn next_commit(&mut self) -> Result<()> {
        let Some((commit, _)) = self.commits.front_mut() else {
            return std::future::pending().await;
        };
        commit.finish().await;
        let Some((commit, confirms)) = self.commits.pop_front() else { return Ok(()) };
        // A refusal means that a queue was deleted meanwhile, which is no failure of the client's.
        if let Err(error) = commit.replies().await {
            // A later confirm could cover these publishes too.
            self.commits.clear();
            return Err(error.into());
        }
        for Confirms { channel, last_tag: tag, multiple, accepted } in confirms {
            self.outlet.send(channel, Reply::Confirm { tag, multiple, accepted });
        }
        Ok(())
    }

    pub async fn await_commits(&mut self) -> Result<()> {
        while !self.commits.is_empty() {
            self.next_commit().await?;
        }
        Ok(())
    }
}
