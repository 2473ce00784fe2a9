//! What an operator can do about one message that is stuck.

use super::lane::Pick;
use super::lease::Grant;
use super::{Consumer, Dispatcher, Lease};
use crate::{Error, Fate, Offset, Outcome, PartitionId, Result, Timestamp, Until, Waiting};

impl Dispatcher<'_> {
    /// Leases one unsettled message to an operator, taking it from its consumer if it has one.
    /// Also returns why it last failed, which is empty if it has not.
    pub fn seize(
        &mut self,
        partition: PartitionId,
        offset: Offset,
        now: Timestamp,
    ) -> Result<(Lease, String)> {
        let track = self.track(partition)?;
        let offsets = offset..offset.saturating_add(1).min(track.end);
        let waiting = track.progress.waiting.get(self.tables, offset)?;
        let unread = track.progress.unread(self.tables, offsets.clone()).next().transpose()?;
        let holds = |g: &&Grant| g.lease.partition == partition && g.open.contains(&offset);
        if let Some(held) = self.ledger.grants.values().find(holds).map(|grant| grant.lease.id) {
            self.release(held, offsets);
        }
        if (waiting.is_none() && unread.is_none()) || self.lane(partition).is_taken(offset) {
            return Err(Error::Conflict(format!("no message at offset {offset} awaits a verdict")));
        }

        let (attempts, reason) = waiting.map(|w| (w.attempts, w.reason)).unwrap_or_default();
        let pick = Pick::Waited([(offset, attempts)].into());
        let offsets = self.lane(partition).take_pick(&pick, false);
        let operator = Consumer::named("operator", self.subscription.id);
        let lease = self.new_lease(&operator, partition, offsets, pick)?;
        self.record(&lease, &operator, None, now);
        Ok((lease, reason))
    }

    /// Ends the wait of a message that is delayed or blocked.
    pub fn retry_now(
        &mut self,
        partition: PartitionId,
        offset: Offset,
        now: Timestamp,
    ) -> Result<()> {
        let waiting = self.track(partition)?.progress.waiting.get(self.tables, offset)?;
        let lane = self.lane(partition);
        let waiting = waiting.filter(|w| w.until != Until::Turn && !lane.is_taken(offset));
        let waiting = waiting.ok_or_else(|| {
            Error::Conflict(format!("no message at offset {offset} is waiting for a retry"))
        })?;
        let fate = Fate::Wait(Waiting { until: Until::Time(now), ..waiting });
        let outcome = Outcome { offsets: offset..offset + 1, fate };
        lane.take(std::slice::from_ref(&outcome.offsets));
        self.propose(partition, vec![outcome], false)?;
        self.probe_now(now);
        Ok(())
    }
}
