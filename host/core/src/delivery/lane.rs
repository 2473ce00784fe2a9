//! The leader's view of one partition of a subscription: which messages are taken, and, under each
//! order, which may go out next.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use rangemap::{RangeMap, RangeSet};

use crate::progress::{Progress, count_offsets, take_offsets};
use crate::{
    Attempts, HandlerId, KeyHash, Offset, Order, Result, StateWrite, Tables, Timestamp, Until,
    Waiting,
};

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
    /// How often unsettled messages have been put back after a delivery.
    pub returned: RangeMap<Offset, u32>,
    /// It is moving to another stream.
    pub closed: bool,
    /// Its log could not be read, or its dead letters stored: why, and when to try again.
    pub resting: Option<(String, Timestamp)>,
}

pub(super) struct Proposed {
    pub offsets: Vec<Range<Offset>>,
    /// It changes the waitlist, which ordered delivery must see before it goes on.
    pub holds_order: bool,
    pub writes: Option<(HandlerId, Arc<[StateWrite]>)>,
}

/// The durable side of a lane.
#[derive(Clone, Copy)]
pub(super) struct Track<'a> {
    pub progress: &'a Progress,
    pub end: Offset,
    pub tables: &'a dyn Tables,
}

#[derive(Clone, Copy)]
pub(super) struct Want<'a> {
    pub order: Order,
    pub in_turn: bool,
    /// It works on several leases, or on all messages of one, at once.
    pub overlaps: bool,
    /// What was returned keeps its place, so retries never give way to unread messages.
    pub pushed: bool,
    /// Waiting messages that no longer hold back their key.
    pub passable: &'a [Offset],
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
            self.returned.remove(offsets.clone());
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
    pub fn pick(&self, track: Track<'_>, want: Want<'_>) -> Result<Pick> {
        if let Some((_, retry)) = self.resting.as_ref().filter(|(_, at)| *at > want.now) {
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
                Order::Key if want.overlaps => LINE_UP,
                _ => want.max,
            };
            let offsets = take_offsets(self.free_unread(track, track.end), max)?;
            Ok((!offsets.is_empty()).then_some(Pick::Unread(offsets)))
        };
        if self.unread_next && !want.pushed {
            return unread()?.map_or_else(|| self.pick_due(track, want), Ok);
        }
        match self.pick_due(track, want)? {
            nothing @ Pick::Nothing(_) => Ok(unread()?.unwrap_or(nothing)),
            due => Ok(due),
        }
    }

    /// Whatever comes first in the partition, and nothing that lies beyond a waiting message.
    fn pick_in_order(&self, track: Track<'_>, want: Want<'_>) -> Result<Pick> {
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
    fn pick_due(&self, track: Track<'_>, want: Want<'_>) -> Result<Pick> {
        let waitlist = &track.progress.waiting;
        let mut picked = BTreeMap::new();
        for row in waitlist.by_time(track.tables) {
            let (due, offset) = row?;
            if picked.len() as u64 >= want.max || (due > want.now && !picked.is_empty()) {
                break;
            }
            if self.is_taken(offset) && !want.passable.contains(&offset) {
                continue;
            }
            if due > want.now {
                return Ok(Pick::Nothing(Some(due)));
            }
            let Some(waiting) = waitlist.get(track.tables, offset)? else { continue };
            match waiting.key.filter(|_| want.order == Order::Key) {
                Some(key) => self.pick_line(track, want, key, &mut picked)?,
                None if self.is_taken(offset) => {}
                None => _ = picked.insert(offset, waiting.attempts),
            }
        }
        Ok(if picked.is_empty() { Pick::Nothing(None) } else { Pick::Waited(picked) })
    }

    /// The first message that waits on a key, if it may run. Once a key flows again, its line drains
    /// by the batch; behind a retry it would only be read to be put back.
    fn pick_line(
        &self,
        track: Track<'_>,
        want: Want<'_>,
        key: KeyHash,
        picked: &mut BTreeMap<Offset, Attempts>,
    ) -> Result<()> {
        let waitlist = &track.progress.waiting;
        let line = waitlist.chain(track.tables, key, 0..Offset::MAX);
        for offset in line.filter_ok(|offset| !want.passable.contains(offset)) {
            let offset = offset?;
            let Some(Waiting { until, attempts, .. }) = waitlist.get(track.tables, offset)? else {
                break;
            };
            let due = until == Until::Turn || matches!(until, Until::Time(t) if t <= want.now);
            if !due || self.is_taken(offset) || picked.insert(offset, attempts).is_some() {
                break;
            }
            if !want.in_turn || attempts.count > 0 || picked.len() as u64 >= want.max {
                break;
            }
        }
        Ok(())
    }
}
