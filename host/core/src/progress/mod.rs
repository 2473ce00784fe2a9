//! One subscription's durable progress on one partition.
//!
//! Only what is unsettled is recorded: the tail that no verdict has reached, the gaps that verdicts
//! skipped, and the messages that wait. So a million acks in order move one number.

mod offset_set;
mod waitlist;

use std::ops::{AddAssign, Range};

use serde::{Deserialize, Serialize};

pub(crate) use offset_set::{OffsetSet, count_offsets, take_offsets};
pub(crate) use waitlist::Waitlist;
pub use waitlist::{KeyHash, Until, Waiting};

use crate::ids::Counter;
use crate::{Fate, Offset, Outcome, Result, Tables, Timestamp};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub epoch: u64,
    /// The number that the epoch's next `Settle` must carry.
    pub sequence: u64,
    pub owner: Option<String>,
    /// Every message from here on is unread.
    tail: Offset,
    /// Unread messages before the tail.
    gaps: OffsetSet,
    pub waiting: Waitlist,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub acked: u64,
    pub dropped: u64,
    pub discarded: u64,
    pub routed: u64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Totals) {
        self.acked += other.acked;
        self.dropped += other.dropped;
        self.discarded += other.discarded;
        self.routed += other.routed;
    }
}

impl Progress {
    pub fn starting_at(tail: Offset, ids: &mut Counter) -> Progress {
        Progress {
            epoch: ids.next(),
            sequence: 0,
            owner: None,
            tail,
            gaps: OffsetSet::new(ids),
            waiting: Waitlist::new(ids),
            totals: Totals::default(),
        }
    }

    /// Progress with no tail, which delivers only what is [reopened](Self::reopen).
    pub fn for_redrives(ids: &mut Counter) -> Progress {
        Progress::starting_at(Offset::MAX, ids)
    }

    pub fn new_epoch(&mut self, ids: &mut Counter) {
        self.epoch = ids.next();
        self.sequence = 0;
    }

    /// How many are unsettled in a log that ends at `end`.
    pub fn unsettled(&self, end: Offset) -> u64 {
        end.saturating_sub(self.tail) + self.gaps.len() + self.waiting.len()
    }

    pub fn first_unsettled(&self, tables: &dyn Tables, end: Offset) -> Result<Option<Offset>> {
        let unread = self.unread(tables, 0..end).next().transpose()?;
        let waiting = self.waiting.within(tables, 0..end).next().transpose()?;
        Ok(unread.map(|range| range.start).into_iter().chain(waiting.map(|w| w.0)).min())
    }

    /// The messages among `offsets` that are neither settled nor waiting.
    pub fn unread<'a>(
        &self,
        tables: &'a dyn Tables,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = Result<Range<Offset>>> + use<'a> {
        let tail = self.tail.max(offsets.start)..offsets.end;
        (self.gaps.ranges(tables, offsets.start).chain([Ok(tail)]))
            .map(move |range| range.map(|range| range.start..range.end.min(offsets.end)))
            .take_while(|range| !range.as_ref().is_ok_and(Range::is_empty))
    }

    /// Makes settled messages unread again.
    pub fn reopen(&mut self, tables: &mut dyn Tables, offsets: Range<Offset>) -> Result<()> {
        self.gaps.insert(tables, offsets)
    }

    /// The one transition table of a message's durable state. An outcome for a message that is
    /// already settled does nothing. Returns the fate, if it has copies to append.
    pub fn settle(
        &mut self,
        tables: &mut dyn Tables,
        Outcome { offsets, fate }: Outcome,
        now: Timestamp,
    ) -> Result<Option<Fate>> {
        let unread = self.take_unread(tables, offsets.clone())?;
        if let Fate::Wait(waiting) = fate {
            if unread > 0 || self.waiting.get(tables, offsets.start)?.is_some() {
                self.waiting.put(tables, offsets.start, waiting, now)?;
            }
            return Ok(None);
        }
        let settled = unread + self.waiting.remove(tables, offsets, now)?;
        match fate {
            Fate::Acked => self.totals.acked += settled,
            Fate::Dropped => self.totals.dropped += settled,
            Fate::Dead(None) => self.totals.discarded += settled,
            Fate::Routed(_) => self.totals.routed += settled,
            Fate::Dead(Some(_)) | Fate::Wait(_) => {}
        }
        Ok((settled > 0 && matches!(fate, Fate::Dead(Some(_)) | Fate::Routed(_))).then_some(fate))
    }

    fn take_unread(&mut self, tables: &mut dyn Tables, offsets: Range<Offset>) -> Result<u64> {
        let before_tail = offsets.start..offsets.end.min(self.tail);
        let mut taken = count_offsets(&self.gaps.remove(tables, before_tail)?);
        if offsets.end > self.tail {
            self.gaps.insert(tables, self.tail..offsets.start)?;
            taken += offsets.end - offsets.start.max(self.tail);
            self.tail = offsets.end;
        }
        Ok(taken)
    }

    pub fn discard(self, tables: &mut dyn Tables) {
        self.gaps.discard(tables);
        self.waiting.discard(tables);
    }
}
