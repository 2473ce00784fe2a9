//! The leader's view of one partition of a subscription: which messages are taken, and, under each
//! order, which may go out next.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use itertools::Itertools;
use rangemap::RangeSet;

use crate::progress::{Progress, count_offsets, take_offsets};
use crate::{Attempts, Offset, Order, Result, Tables, Timestamp, Until, Waiting};

/// How many unread messages are lined up by key at once, for consumers that need that.
const LINE_UP: u64 = 1024;

#[derive(Default)]
pub(super) struct Lane {
    /// Messages that are leased, or whose outcome is decided but not yet applied.
    taken: RangeSet<Offset>,
    taken_count: u64,
    /// Every unread message before this is taken.
    cursor: Offset,
    pub leases: u32,
    pub unread_leases: u32,
    /// `Settle` commands on their way through the journal, oldest first.
    pub proposed: VecDeque<Proposed>,
    /// Retries had the last lease, so unread messages get the next, and neither starves.
    unread_next: bool,
    /// It is moving to another stream.
    pub closed: bool,
    /// Its log could not be read: why, and when to try again.
    pub unreadable: Option<(String, Timestamp)>,
}

pub(super) struct Proposed {
    pub offsets: Vec<Range<Offset>>,
    /// It changes the waitlist, which ordered delivery must see before it goes on.
    pub holds_order: bool,
}

/// The durable side of a lane.
#[derive(Clone, Copy)]
pub(super) struct Track<'a> {
    pub progress: &'a Progress,
    pub end: Offset,
    pub tables: &'a dyn Tables,
}

#[derive(Clone, Copy)]
pub(super) struct Want {
    pub order: Order,
    pub in_turn: bool,
    pub max: u64,
    pub now: Timestamp,
}

pub(super) enum Pick {
    Unread(Vec<Range<Offset>>),
    Waited(BTreeMap<Offset, Attempts>),
    /// Nothing before this time, unless something else changes.
    Nothing(Option<Timestamp>),
}

impl Lane {
    pub fn taken_count(&self) -> u64 {
        self.taken_count
    }

    pub fn is_taken(&self, offset: Offset) -> bool {
        self.taken.contains(&offset)
    }

    pub fn take(&mut self, offsets: &[Range<Offset>]) {
        self.taken.extend(offsets.iter().cloned());
        self.taken_count += count_offsets(offsets);
    }

    /// Takes what [`pick`](Self::pick) chose, and returns its offsets.
    pub fn take_pick(&mut self, pick: &Pick, probe: bool) -> Vec<Range<Offset>> {
        let offsets = match pick {
            Pick::Unread(offsets) => {
                self.cursor = offsets.last().map_or(self.cursor, |last| last.end);
                self.unread_next = false;
                offsets.clone()
            }
            Pick::Waited(waited) => {
                self.unread_next = probe || waited.values().any(|attempts| attempts.count > 0);
                let join = |a: Range<Offset>, b: Range<Offset>| match a.end == b.start {
                    true => Ok(a.start..b.end),
                    false => Err((a, b)),
                };
                waited.keys().map(|&offset| offset..offset + 1).coalesce(join).collect()
            }
            Pick::Nothing(_) => Vec::new(),
        };
        self.take(&offsets);
        offsets
    }

    fn untake(&mut self, offsets: Range<Offset>) {
        self.taken_count -= offsets.end - offsets.start;
        self.taken.remove(offsets);
    }

    /// Puts taken messages back in their place.
    pub fn release(&mut self, offsets: Range<Offset>) {
        self.rescan_from(offsets.start);
        self.untake(offsets);
    }

    pub fn rescan_from(&mut self, offset: Offset) {
        self.cursor = self.cursor.min(offset);
    }

    pub fn oldest_proposal_applied(&mut self) {
        for offsets in self.proposed.pop_front().into_iter().flat_map(|p| p.offsets) {
            self.untake(offsets);
        }
    }

    pub fn free_unread<'a>(
        &'a self,
        track: Track<'a>,
        before: Offset,
    ) -> impl Iterator<Item = Result<Range<Offset>>> + 'a {
        let unread = track.progress.unread(track.tables, self.cursor..before.min(track.end));
        unread.map_ok(|offsets| self.taken.gaps(&offsets).collect_vec()).flatten_ok()
    }

    pub fn free_waiting<'a>(
        &'a self,
        track: Track<'a>,
        before: Offset,
    ) -> impl Iterator<Item = Result<(Offset, Waiting)>> + 'a {
        let waiting = track.progress.waiting.within(track.tables, 0..before);
        waiting.filter_ok(|(offset, _)| !self.is_taken(*offset))
    }

    fn awaits_waitlist(&self) -> bool {
        self.proposed.iter().any(|proposed| proposed.holds_order)
    }

    /// What could be leased now.
    pub fn pick(&self, track: Track<'_>, want: Want) -> Result<Pick> {
        if let Some((_, retry)) = self.unreadable.as_ref().filter(|(_, at)| *at > want.now) {
            return Ok(Pick::Nothing(Some(*retry)));
        }
        if self.closed || track.progress.unsettled(track.end) == self.taken_count {
            return Ok(Pick::Nothing(None));
        }
        if want.order == Order::Partition {
            return self.pick_in_order(track, want);
        }
        let unread = || {
            let max = match want.order {
                Order::Key if self.unread_leases > 0 || self.awaits_waitlist() => 0,
                Order::Key if !want.in_turn => LINE_UP,
                _ => want.max,
            };
            let offsets = take_offsets(self.free_unread(track, track.end), max)?;
            Ok((!offsets.is_empty()).then_some(Pick::Unread(offsets)))
        };
        if self.unread_next {
            return unread()?.map_or_else(|| self.pick_due(track, want), Ok);
        }
        match self.pick_due(track, want)? {
            nothing @ Pick::Nothing(_) => Ok(unread()?.unwrap_or(nothing)),
            due => Ok(due),
        }
    }

    /// Whatever comes first in the partition, and nothing that lies beyond a waiting message.
    fn pick_in_order(&self, track: Track<'_>, want: Want) -> Result<Pick> {
        if self.leases > 0 || self.awaits_waitlist() {
            return Ok(Pick::Nothing(None));
        }
        let first_waiting = self.free_waiting(track, track.end).next().transpose()?;
        let before = first_waiting.as_ref().map_or(track.end, |(offset, _)| *offset);
        let max = if want.in_turn { want.max } else { 1 };
        let unread = take_offsets(self.free_unread(track, before), max)?;
        Ok(match first_waiting {
            _ if !unread.is_empty() => Pick::Unread(unread),
            None | Some((_, Waiting { until: Until::Operator, .. })) => Pick::Nothing(None),
            Some((_, Waiting { until: Until::Time(due), .. })) if due > want.now => {
                Pick::Nothing(Some(due))
            }
            Some((offset, waiting)) => Pick::Waited([(offset, waiting.attempts)].into()),
        })
    }

    /// Waiting messages whose time has come.
    fn pick_due(&self, track: Track<'_>, want: Want) -> Result<Pick> {
        let waitlist = &track.progress.waiting;
        let mut picked = BTreeMap::new();
        let mut next = None;
        for row in waitlist.by_time(track.tables).filter_ok(|(_, o)| !self.is_taken(*o)) {
            let (due, offset) = row?;
            if due > want.now || picked.len() as u64 >= want.max {
                next = Some(due);
                break;
            }
            let Some(head) = waitlist.get(track.tables, offset)? else { continue };
            picked.insert(offset, head.attempts);

            // Once a key flows again, its line drains by the batch. Behind a retry it would only
            // be read to be put back.
            let flows = want.order == Order::Key && want.in_turn && head.attempts.count == 0;
            let Some(key) = head.key.filter(|_| flows) else { continue };
            let room = want.max as usize - picked.len();
            for follower in waitlist.chain(track.tables, key, offset + 1..Offset::MAX).take(room) {
                let follower = follower?;
                match waitlist.get(track.tables, follower)? {
                    Some(waiting) if waiting.until == Until::Turn && !self.is_taken(follower) => {
                        picked.insert(follower, waiting.attempts);
                    }
                    _ => break,
                }
            }
        }
        Ok(if picked.is_empty() { Pick::Nothing(next) } else { Pick::Waited(picked) })
    }
}
