//! Commands that record verdicts, and the epochs that decide whose verdicts count.

use super::Apply;
use crate::progress::Progress;
use crate::{Error, Event, Fate, Outcome, PartitionId, Reply, Result, SubscriptionId, Yield};

const EPOCH_OVER: Error = Error::Stale("the partition was reassigned, replayed or deleted");

impl Apply<'_> {
    pub fn assign(
        &mut self,
        subscription: SubscriptionId,
        owners: Vec<(PartitionId, String)>,
    ) -> Result<Reply> {
        for (id, owner) in owners {
            if let Some(progress) = self.end_epoch(subscription, id) {
                progress.owner = Some(owner);
            }
        }
        Ok(Reply::Done)
    }

    /// Voids the partition's leases, and the verdicts that are on their way.
    pub fn end_epoch(
        &mut self,
        subscription: SubscriptionId,
        id: PartitionId,
    ) -> Option<&mut Progress> {
        let progress = self.state.partitions.get_mut(&id)?.progress.get_mut(&subscription)?;
        progress.new_epoch(&mut self.state.ids);
        self.effects.events.push(Event::EpochEnded(subscription, id));
        Some(progress)
    }

    pub fn settle(
        &mut self,
        subscription: SubscriptionId,
        id: PartitionId,
        (epoch, sequence): (u64, u64),
        outcomes: Vec<Outcome>,
        yielded: Option<Yield>,
    ) -> Result<Reply> {
        let partition = self.state.partitions.get_mut(&id);
        let progress = partition.and_then(|p| p.progress.get_mut(&subscription));
        let progress = progress.filter(|progress| progress.epoch == epoch).ok_or(EPOCH_OVER)?;
        if sequence != progress.sequence {
            if sequence > progress.sequence {
                // One went missing, and those after it must not overtake its messages.
                self.end_epoch(subscription, id);
            }
            return Err(Error::Stale("these verdicts are out of sequence"));
        }
        progress.sequence += 1;

        let (mut letters, mut copies) = (Vec::new(), Vec::new());
        for outcome in outcomes {
            match progress.settle(self.tables, outcome, self.now)? {
                Some(Fate::Dead(letter)) => letters.extend(letter),
                Some(Fate::Routed(routed)) => copies.extend(routed),
                _ => {}
            }
        }
        self.emit(Event::Settled(subscription, id));
        self.bury(subscription, letters)?;
        if let Some(Yield { handler, emits, writes }) = yielded {
            self.write_state(handler, &writes)?;
            copies.extend(emits);
        }
        // A topic that was deleted since the routing gets nothing, as if it had gone just after.
        copies.into_iter().for_each(|(partition, copy)| _ = self.publish(partition, copy));
        Ok(Reply::Done)
    }
}
