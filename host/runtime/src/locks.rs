//! Makes overlapping calls behave as if they ran one by one: the first to touch a state key keeps
//! it until its verdict is proposed. Waiting for a key beats running again, which would repeat a
//! call's requests, so only a deadlock does that.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use verdict_node::rules::LeaseId;

use crate::notebook::{ByPlace, Place};

/// Those of one handler. Each holder is a lease.
#[derive(Clone, Default)]
pub struct Locks(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    holders: ByPlace<LeaseId>,
    lines: ByPlace<VecDeque<(LeaseId, oneshot::Sender<()>)>>,
    wanted: HashMap<LeaseId, Place>,
    /// For a holder, those that gave up in a deadlock with it.
    losers: HashMap<LeaseId, Vec<oneshot::Sender<()>>>,
}

pub enum Turn {
    Now,
    Later(oneshot::Receiver<()>),
    /// The holder is waiting, perhaps through others, for a key that the asker has. The asker must give
    /// up, and not run again until this resolves, or the two could go on defeating each other.
    Never(oneshot::Receiver<()>),
}

impl Locks {
    pub fn try_take(&self, asker: LeaseId, place: Place) -> bool {
        *self.0.lock().holders.entry(place).or_insert(asker) == asker
    }

    /// Joins the line for a key. However that ends, the asker must [release](Self::release) it.
    pub fn line_up(&self, asker: LeaseId, place: Place) -> Turn {
        let Table { holders, lines, wanted, losers } = &mut *self.0.lock();
        let holder = *holders.entry(place).or_insert(asker);
        if holder == asker {
            return Turn::Now;
        }
        let mut chain = std::iter::successors(Some(holder), |held_up| {
            holders.get(wanted.get(held_up)?).copied()
        });
        let (sender, turn) = oneshot::channel();
        if chain.any(|holder| holder == asker) {
            losers.entry(holder).or_default().push(sender);
            return Turn::Never(turn);
        }
        lines.entry(place).or_default().push_back((asker, sender));
        wanted.insert(asker, place);
        Turn::Later(turn)
    }

    /// Call this when a batch is over, and any that it lost to is too.
    pub fn finish(&self, holder: LeaseId) {
        self.0.lock().losers.remove(&holder);
    }

    pub fn release(&self, holder: LeaseId, places: impl IntoIterator<Item = Place>) {
        let Table { holders, lines, wanted, .. } = &mut *self.0.lock();
        for place in places {
            let Entry::Occupied(mut held) = holders.entry(place) else { continue };
            let Some(line) = lines.get_mut(&place) else {
                if *held.get() == holder {
                    held.remove();
                }
                continue;
            };
            if *held.get() != holder {
                line.retain(|(waiter, _)| *waiter != holder);
                wanted.remove(&holder);
            } else if let Some((next, turn)) = line.pop_front() {
                held.insert(next);
                wanted.remove(&next);
                let _ = turn.send(());
            }
            if line.is_empty() {
                lines.remove(&place);
            }
        }
    }
}
