//! Appending batches that a Kafka producer made, as they are.

use verdict_core::{Command, Offset, PartitionId, Reply};
use verdict_store::batch::{Limits, Produced};

use crate::room::{Amount, Turn};
use crate::{Broker, Commit, Error, Result};

/// A batch may be this much larger than the largest message.
const BATCH_MARGIN: u64 = 1 << 20;

/// Batches on their way through the journal, as one entry.
pub struct Appending {
    /// For each batch, whether it has a command, and why it is not to be appended.
    plans: Vec<(bool, Option<Error>)>,
    commit: Commit,
}

impl Broker {
    pub fn batch_limits(&self) -> Limits {
        let message_bytes = self.config().max_message_bytes;
        Limits { message_bytes, batch_bytes: message_bytes + BATCH_MARGIN }
    }

    /// Proposes the batches, and waits only if the journal is behind. After an error, none is stored.
    pub async fn append(&self, batches: Vec<(PartitionId, Produced)>) -> Result<Appending> {
        let strict_queues: Vec<_> = self.catalog(|catalog| {
            let strict = |(id, _): &(PartitionId, _)| {
                let topic = catalog.topics.get(id.topic)?;
                Some((catalog.strict_queue(topic)?, topic.name.clone()))
            };
            Ok(batches.iter().map(strict).collect())
        })?;
        let mut turn = match strict_queues.iter().any(Option::is_some) {
            true => Some(Turn::await_next(self).await),
            false => None,
        };
        let (mut commands, mut plans) = (Vec::new(), Vec::new());
        for ((partition, produced), queue) in batches.into_iter().zip(strict_queues) {
            let Produced { batch, sequence, value_bytes: bytes } = produced;
            if let (Some(turn), Some((queue, name))) = (&mut turn, queue)
                && !turn.take(queue, Amount { messages: batch.count.into(), bytes }).await?
            {
                // If it is sent again, it may be what filled the queue.
                let count = batch.count;
                commands.extend(sequence.map(|sequence| Command::FindBatch {
                    partition,
                    count,
                    sequence,
                }));
                plans.push((sequence.is_some(), Some(Error::QueueFull(name))));
                continue;
            }
            plans.push((true, None));
            commands.push(match sequence {
                Some(sequence) => Command::AppendOnce { partition, batch, sequence },
                None => Command::Append { partition, batch },
            });
        }
        let reservations = turn.map(Turn::end).into_iter().collect();
        Ok(Appending { plans, commit: self.shared.admit(commands, reservations).await? })
    }
}

impl Appending {
    /// Waits until the outcome is known. Cancelling this loses nothing.
    pub async fn finish(&mut self) {
        self.commit.finish().await;
    }

    /// For each batch, the offset of its first message, once that is durable.
    pub async fn offsets(self) -> Result<Vec<Result<Offset>>> {
        let mut replies = self.commit.replies().await?.into_iter();
        let outcome = |(proposed, refusal)| match (
            replies.by_ref().take(usize::from(proposed)).next(),
            refusal,
        ) {
            (Some(Ok(Reply::Appended(offset))), _) => Ok(offset),
            (_, Some(refusal)) => Err(refusal),
            (Some(Err(refusal)), _) => Err(refusal.into()),
            (reply, None) => unreachable!("an append was answered with {reply:?}"),
        };
        Ok(self.plans.into_iter().map(outcome).collect())
    }
}
