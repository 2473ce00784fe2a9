//! The life of a dead letter: buried, then redriven or purged.
//!
//! A redrive copies nothing. It reopens the letter in its subscription's progress on the
//! dead-letter topic, so no other subscription sees it again.

use std::ops::Range;

use itertools::Itertools;

use super::Apply;
use crate::progress::{OffsetSet, Progress, count_offsets};
use crate::{
    Batch, Event, Name, Offset, Partition, PartitionId, Reply, Result, Subscription, SubscriptionId,
};

fn letters_of(partition: &mut Partition) -> &mut OffsetSet {
    partition.dead.as_mut().expect("a dead-letter topic has a set of letters")
}

fn redrives_of(partition: &mut Partition, id: SubscriptionId) -> &mut Progress {
    partition.progress.get_mut(&id).expect("a subscription reads its dead-letter topic")
}

impl Apply<'_> {
    pub fn bury(&mut self, subscription: SubscriptionId, letters: Vec<Batch>) -> Result<()> {
        if letters.is_empty() {
            return Ok(());
        }
        let dead = self.state.catalog.subscriptions[subscription].dead;
        let first = self.state.partitions[&dead].end;
        for letter in letters {
            self.append(dead, letter);
        }
        let partition = self.state.partition_mut(dead);
        let buried = first..partition.end;
        letters_of(partition).insert(self.tables, buried)
    }

    pub fn redrive(&mut self, name: &Name, offsets: Range<Offset>) -> Result<Reply> {
        let &Subscription { id, dead, .. } = self.state.catalog.subscription(name)?;
        let partition = self.state.partition_mut(dead);
        let redriven = letters_of(partition).remove(self.tables, offsets)?;
        for offsets in &redriven {
            redrives_of(partition, id).reopen(self.tables, offsets.clone())?;
        }
        self.emit(Event::Redriven(id));
        Ok(Reply::Messages(count_offsets(&redriven)))
    }

    pub fn purge_dead(&mut self, name: &Name, offsets: Range<Offset>) -> Result<Reply> {
        let dead = self.state.catalog.dead_letters(name)?;
        let purged = letters_of(self.state.partition_mut(dead)).remove(self.tables, offsets)?;
        Ok(Reply::Messages(count_offsets(&purged)))
    }

    /// Makes letters that were redriven but not yet settled dead again.
    pub fn undo_redrives(&mut self, id: SubscriptionId, dead: PartitionId) -> Result<()> {
        let partition = self.state.partition_mut(dead);
        let all = 0..partition.end;
        let redrives = redrives_of(partition, id);
        let waiting = redrives.waiting.within(self.tables, all.clone());
        let unsettled = redrives.unread(self.tables, all).chain(waiting.map_ok(|(o, _)| o..o + 1));
        for offsets in unsettled.collect::<Result<Vec<_>>>()? {
            letters_of(partition).insert(self.tables, offsets)?;
        }
        Ok(())
    }
}
