//! Descriptions of topics, subscriptions and handlers, for operators.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use verdict_core::{
    Counts, Handler, Held, Holder, Name, Offset, PartitionStatus, Subscription, SubscriptionId,
    Suspension, Topic,
};

use crate::shared::Shared;
use crate::{Broker, Error, Result};

const MAX_HELD_SHOWN: usize = 100;

pub struct TopicInfo {
    pub topic: Topic,
    pub partitions: Vec<PartitionInfo>,
    /// What each subscription keeps retention from dropping.
    pub holds: BTreeMap<Arc<str>, Hold>,
}

pub struct PartitionInfo {
    pub offsets: Range<Offset>,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Hold {
    /// From its first unsettled message to the end.
    pub messages: u64,
    /// Counted in whole segments, which is how space is freed.
    pub bytes: u64,
}

pub struct SubscriptionInfo {
    pub subscription: Subscription,
    pub topics: Vec<Arc<str>>,
    pub paused: bool,
    pub counts: Counts,
    pub consumers: Vec<Arc<str>>,
    pub oldest_holder: Option<Holder>,
}

pub struct HandlerInfo {
    pub handler: Handler,
    pub subscription: SubscriptionInfo,
    pub suspension: Option<Suspension>,
}

/// Leaves out of a list what was deleted while it was being made.
fn surviving<T>(described: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    described.filter(|result| !matches!(result, Err(Error::Refused(_)))).collect()
}

impl Broker {
    pub async fn describe_topic(&self, name: &Name) -> Result<TopicInfo> {
        let name = name.clone();
        self.blocking(move |shared| shared.describe_topic(&name)).await
    }

    pub async fn topics(&self, vhost: &str) -> Result<Vec<TopicInfo>> {
        let names: Vec<_> =
            self.catalog(|c| Ok(c.topics.within(vhost).map(|t| t.name.clone()).collect()))?;
        self.blocking(move |shared| surviving(names.iter().map(|name| shared.describe_topic(name))))
            .await
    }

    pub async fn describe_subscription(&self, name: &Name) -> Result<SubscriptionInfo> {
        let id = self.catalog(|catalog| Ok(catalog.subscription(name)?.id))?;
        self.blocking(move |shared| shared.describe_subscription(id)).await
    }

    pub async fn subscriptions(&self, vhost: &str) -> Result<Vec<SubscriptionInfo>> {
        let ids: Vec<_> =
            self.catalog(|c| Ok(c.subscriptions.within(vhost).map(|s| s.id).collect()))?;
        self.blocking(move |shared| {
            surviving(ids.into_iter().map(|id| shared.describe_subscription(id)))
        })
        .await
    }

    /// A subscription's partitions, and the first of the messages that it is retrying.
    pub async fn progress(&self, id: SubscriptionId) -> Result<(Vec<PartitionStatus>, Vec<Held>)> {
        self.blocking(move |shared| {
            shared.dispatch(id, |d, _| Ok((d.partition_statuses()?, d.held(MAX_HELD_SHOWN)?)))
        })
        .await
    }

    pub async fn describe_handler(&self, name: &Name) -> Result<HandlerInfo> {
        let handler = self.catalog(|catalog| catalog.handler(name).cloned())?;
        self.blocking(move |shared| shared.describe_handler(handler)).await
    }

    pub async fn handlers(&self, vhost: &str) -> Result<Vec<HandlerInfo>> {
        let all: Vec<_> =
            self.catalog(|catalog| Ok(catalog.handlers.within(vhost).cloned().collect()))?;
        self.blocking(move |shared| surviving(all.into_iter().map(|h| shared.describe_handler(h))))
            .await
    }
}

impl Shared {
    fn describe_topic(&self, name: &Name) -> Result<TopicInfo> {
        let (topic, partitions) = self.read(|state, tables| {
            let topic = state.catalog.topic(name)?;
            let mut partitions = Vec::new();
            for id in topic.partition_ids() {
                let partition = &state.partitions[&id];
                let mut readers = Vec::new();
                for reader in partition.readers() {
                    let first = partition.first_unsettled(tables, reader)?;
                    readers.push((state.catalog.subscriptions[reader].name.local.clone(), first));
                }
                partitions.push((id, partition.start..partition.end, readers));
            }
            Ok((topic.clone(), partitions))
        })?;
        let mut info = TopicInfo { topic, partitions: Vec::new(), holds: BTreeMap::new() };
        for (id, offsets, readers) in partitions {
            for (reader, first) in readers {
                let hold = info.holds.entry(reader).or_default();
                hold.messages += first.map_or(0, |first| offsets.end - first);
                hold.bytes += first.map_or(0, |first| self.logs.bytes_from(id, first));
            }
            info.partitions.push(PartitionInfo { offsets, bytes: self.logs.bytes_from(id, 0) });
        }
        Ok(info)
    }

    fn describe_subscription(&self, id: SubscriptionId) -> Result<SubscriptionInfo> {
        self.dispatch(id, |dispatcher, now| {
            let (subscription, catalog) = (dispatcher.subscription, dispatcher.catalog());
            let owner = subscription.owner.map(|owner| &catalog.handlers[owner]);
            Ok(SubscriptionInfo {
                subscription: subscription.clone(),
                topics: subscription
                    .topics
                    .iter()
                    .map(|&t| catalog.topics[t].name.local.clone())
                    .collect(),
                paused: subscription.paused || owner.is_some_and(|handler| handler.paused),
                counts: dispatcher.counts(now)?,
                consumers: dispatcher.consumers().into_iter().collect(),
                oldest_holder: dispatcher.oldest_holder(),
            })
        })
    }

    fn describe_handler(&self, handler: Handler) -> Result<HandlerInfo> {
        let subscription = self.describe_subscription(handler.subscription)?;
        let suspension =
            self.dispatch(handler.subscription, |d, _| Ok(d.suspension(handler.id).cloned()))?;
        Ok(HandlerInfo { handler, subscription, suspension })
    }
}
