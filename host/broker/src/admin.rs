//! Administration: commands that need the leader's help to be put together.

use std::collections::BTreeMap;

use bytes::Bytes;
use verdict_core::{
    Command, Deployment, Error, Name, Offset, PartitionId, Reply, Start, SubscriptionId, Timestamp,
};

use crate::commit::Replies;
use crate::{Broker, Claim, Result};

/// Where a user wants a subscription to start.
#[derive(Clone, Debug, Default)]
pub enum Position {
    #[default]
    Earliest,
    Latest,
    /// The first message appended at or after this time.
    Time(Timestamp),
    /// Where the Kafka group of this name stopped.
    Group(String),
}

impl Broker {
    /// Journals a command, and returns its reply once it is durable and applied.
    pub async fn commit(&self, command: Command) -> Result<Reply> {
        self.shared.inbox.propose(vec![command], None).done().await
    }

    /// Journals commands as one entry, and returns the reply to each.
    pub async fn commit_all(&self, commands: Vec<Command>) -> Result<Replies> {
        self.shared.inbox.propose(commands, None).replies().await
    }

    /// Turns a position into offsets, since applying a command cannot read the logs.
    pub async fn resolve(&self, position: Position, topics: Vec<Name>) -> Result<Start> {
        let time = match position {
            Position::Earliest => return Ok(Start::Earliest),
            Position::Latest => return Ok(Start::Latest),
            Position::Group(group) => return self.left_off(&group, &topics),
            Position::Time(time) => time,
        };
        self.blocking(move |shared| {
            let mut offsets = shared.read(|state, _| {
                let mut ends = BTreeMap::new();
                for topic in &topics {
                    let partitions = state.catalog.topic(topic)?.partition_ids();
                    ends.extend(partitions.map(|id| (id, state.partitions[&id].end)));
                }
                Ok(ends)
            })?;
            for (&partition, offset) in &mut offsets {
                *offset = shared.logs.first_since(partition, time)?.unwrap_or(*offset);
            }
            Ok(Start::At(offsets))
        })
        .await
    }

    /// Returns how many messages the handler has to run.
    pub async fn deploy(
        &self,
        name: &Name,
        deployment: Deployment,
        code: Bytes,
        from: Option<Position>,
    ) -> Result<u64> {
        let topics: Vec<_> = deployment.topics().iter().map(|t| name.sibling(&t.topic)).collect();
        if from.is_none() && deployment.may_call_http() {
            self.check_no_backlog(name, &topics)?;
        }
        let start = self.resolve(from.unwrap_or_default(), topics).await?;
        let command =
            Command::Deploy { name: name.clone(), deployment: deployment.into(), code, start };
        Ok(self.shared.admit(vec![command], Vec::new()).await?.done().await?.messages())
    }

    /// Requests cannot be taken back, so old messages are not sent out unless the user says so.
    fn check_no_backlog(&self, handler: &Name, topics: &[Name]) -> Result<()> {
        self.shared.read(|state, _| {
            let read = state.catalog.subscriptions.named(handler).map_or(&[][..], |s| &s.topics);
            for name in topics {
                let topic = state.catalog.topic(name)?;
                let logs = topic.partition_ids().map(|id| &state.partitions[&id]);
                let backlog: u64 = logs.map(|log| log.end - log.start).sum();
                if backlog > 0 && !read.contains(&topic.id) {
                    return Err(Error::Conflict(format!(
                        "this handler may call HTTP, and {name:?} already has messages ({backlog}); \
                         give --from earliest to run them, or --from latest to skip them"
                    )));
                }
            }
            Ok(())
        })
    }

    /// The code of a plugin that a handler runs, or could roll back to.
    pub async fn plugin_code(&self, hash: String) -> Result<Option<Bytes>> {
        self.blocking(move |shared| shared.read(|state, tables| state.plugin_code(tables, &hash)))
            .await
    }

    /// Starts a subscription over from a position. Returns how many messages will run.
    pub async fn replay(&self, name: &Name, from: Position) -> Result<u64> {
        let topics = self.catalog(|catalog| {
            let topics = catalog.subscription(name)?.topics.iter();
            Ok(topics.map(|&id| catalog.topics[id].name.clone()).collect())
        })?;
        let start = self.resolve(from, topics).await?;
        Ok(self.commit(Command::Replay { name: name.clone(), start }).await?.messages())
    }

    /// Drops every message of a subscription that no consumer holds. Returns how many.
    pub async fn purge(&self, name: &Name) -> Result<u64> {
        let (id, ends) = self.shared.read(|state, _| {
            let subscription = state.catalog.subscription(name)?;
            let partitions = state.catalog.partitions_of(subscription).into_iter();
            let partitions = partitions.chain([subscription.dead]);
            let ends: Vec<_> = partitions.map(|id| (id, state.partitions[&id].end)).collect();
            Ok((subscription.id, ends))
        })?;
        let mut purged = 0;
        for (partition, end) in ends {
            loop {
                let (dropped, commit) = self
                    .blocking(move |s| {
                        s.propose(id, |d, _| d.drop_oldest(partition, end, u64::MAX, None))
                    })
                    .await?;
                if dropped == 0 {
                    break;
                }
                commit.done().await?;
                purged += dropped;
            }
        }
        Ok(purged)
    }

    /// A partition that the subscription reads. Its topic can go unnamed if there is only one.
    fn locate(
        &self,
        name: &Name,
        topic: Option<&str>,
        index: u32,
    ) -> Result<(SubscriptionId, PartitionId)> {
        self.catalog(|catalog| {
            let subscription = catalog.subscription(name)?;
            let topic = match (topic, &subscription.topics[..]) {
                (Some(topic), _) => catalog.topic(&name.sibling(topic))?,
                (None, &[only]) => &catalog.topics[only],
                (None, _) => {
                    return Err(Error::Invalid(format!("{name:?} reads several topics; name one")));
                }
            };
            Ok((subscription.id, topic.partition(index)?))
        })
    }

    /// Ends the wait of a message that is delayed or blocked.
    pub async fn retry_now(
        &self,
        name: &Name,
        topic: Option<&str>,
        index: u32,
        offset: Offset,
    ) -> Result<()> {
        let (id, partition) = self.locate(name, topic, index)?;
        let ((), commit) = self
            .blocking(move |s| s.propose(id, |d, now| d.retry_now(partition, offset, now)))
            .await?;
        commit.done().await.map(drop)
    }

    /// Makes a dead letter of a message that is not yet settled.
    pub async fn dead_letter_now(
        &self,
        name: &Name,
        topic: Option<&str>,
        index: u32,
        offset: Offset,
    ) -> Result<()> {
        let (id, partition) = self.locate(name, topic, index)?;
        let (_, commit) = self
            .blocking(move |shared| {
                let (lease, last_failure) =
                    shared.dispatch(id, |d, now| d.seize(partition, offset, now))?;
                let reason = match last_failure.as_str() {
                    "" => "dead-lettered by an operator".to_owned(),
                    failure => format!("dead-lettered by an operator after: {failure}"),
                };
                Claim::new(shared, lease).decide_all(|claim, round, message| {
                    round.bury(offset, &reason, &claim.copier(message));
                })
            })
            .await?;
        commit.done().await.map(drop)
    }
}
