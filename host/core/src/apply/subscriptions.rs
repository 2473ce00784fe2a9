//! Commands on subscriptions, whether they are queues or belong to a handler.

use itertools::Itertools;

use super::Apply;
use crate::error::require;
use crate::progress::{Progress, Totals};
use crate::routing::Queue;
use crate::{
    Error, Event, HandlerId, Kind, Name, Offset, Partition, PartitionId, Policy, Reply, Result,
    Role, Start, Subscription, SubscriptionId, TopicId, TopicSettings,
};

impl Start {
    pub fn offset_in(&self, id: PartitionId, partition: &Partition) -> Offset {
        let wanted = match self {
            Start::Earliest => 0,
            Start::Latest => partition.end,
            Start::At(offsets) => offsets.get(&id).copied().unwrap_or(0),
        };
        wanted.clamp(partition.start, partition.end)
    }
}

impl Apply<'_> {
    pub fn check_name_is_free(&self, name: &Name) -> Result<()> {
        let catalog = &self.state.catalog;
        catalog.vhost(&name.vhost)?;
        let handler = catalog.handlers.named(name).map(|_| Kind::Handler);
        let kind = |taken: &Subscription| if taken.share_group { Kind::Group } else { Kind::Queue };
        let taken = handler.or(catalog.subscriptions.named(name).map(kind));
        taken.map_or(Ok(()), |kind| Err(Error::Exists(kind, name.clone())))
    }

    pub fn readable_topics<'a>(
        &self,
        subscription: &Name,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<TopicId>> {
        let catalog = &self.state.catalog;
        let dead = match catalog.subscriptions.named(subscription) {
            Some(existing) => catalog.topics[existing.dead.topic].name.clone(),
            None => catalog.dead_topic_name(subscription),
        };
        let resolve = |local: &str| {
            let name = subscription.sibling(local);
            require!(name != dead, "{subscription:?} cannot read its own dead letters");
            Ok(self.state.catalog.topic(&name)?.id)
        };
        names.unique().map(resolve).collect()
    }

    /// Adds a subscription with no topics yet. It adopts dead letters left under its name.
    pub fn add_subscription(
        &mut self,
        name: &Name,
        policy: Policy,
        owner: Option<HandlerId>,
    ) -> SubscriptionId {
        let dead_name = self.state.catalog.dead_topic_name(name);
        let left = self.state.catalog.topics.named(&dead_name).map(|topic| topic.id);
        let topic = left.unwrap_or_else(|| {
            let settings = TopicSettings { retention: None, ..TopicSettings::default() };
            self.add_topic(&dead_name, 1, Role::DeadLetters, settings)
        });
        let dead = PartitionId { topic, index: 0 };

        let id = SubscriptionId(self.state.ids.next());
        let redrives = Progress::for_redrives(&mut self.state.ids);
        self.state.partition_mut(dead).progress.insert(id, redrives);
        let subscription = Subscription {
            id,
            name: name.clone(),
            topics: Vec::new(),
            dead,
            policy,
            owner,
            share_group: false,
            paused: false,
            queue: Queue::default(),
            retired: Totals::default(),
        };
        self.state.catalog.subscriptions.insert(id, name.clone(), subscription);
        id
    }

    /// Starts on the topics that are new to the subscription, and forgets those that it leaves.
    pub fn set_topics(&mut self, id: SubscriptionId, topics: Vec<TopicId>, start: &Start) {
        let subscription = self.state.catalog.subscriptions.edit(id);
        let before = std::mem::replace(&mut subscription.topics, topics.clone());
        for &topic in before.iter().filter(|topic| !topics.contains(topic)) {
            for partition in self.state.catalog.topics[topic].partition_ids() {
                self.stop_reading(id, partition);
            }
        }
        for &topic in topics.iter().filter(|topic| !before.contains(topic)) {
            self.make_ordinary(topic);
            for partition in self.state.catalog.topics[topic].partition_ids() {
                self.start_reading(id, partition, start, None);
            }
        }
    }

    fn start_reading(
        &mut self,
        id: SubscriptionId,
        partition: PartitionId,
        start: &Start,
        owner: Option<String>,
    ) {
        let offset = start.offset_in(partition, &self.state.partitions[&partition]);
        let mut progress = Progress::starting_at(offset, &mut self.state.ids);
        progress.owner = owner;
        self.state.partition_mut(partition).progress.insert(id, progress);
    }

    /// Returns the stream that owned the partition.
    fn stop_reading(&mut self, id: SubscriptionId, partition: PartitionId) -> Option<String> {
        let mut progress = self.state.partition_mut(partition).progress.remove(&id)?;
        let owner = progress.owner.take();
        self.state.catalog.subscriptions.edit(id).retired += progress.totals;
        progress.discard(self.tables);
        self.emit(Event::EpochEnded(id, partition));
        owner
    }

    /// How many messages the subscription has yet to settle.
    pub fn backlog(&self, id: SubscriptionId) -> Reply {
        let subscription = &self.state.catalog.subscriptions[id];
        let partitions = self.state.catalog.partitions_of(subscription);
        let partitions = partitions.iter().chain([&subscription.dead]);
        Reply::Messages(partitions.map(|each| self.state.partitions[each].unsettled(id)).sum())
    }

    pub fn alter_subscription(&mut self, name: &Name, policy: Policy) -> Result<Reply> {
        policy.check()?;
        let id = self.state.catalog.subscription(name)?.id;
        let subscription = self.state.catalog.subscriptions.edit(id);
        subscription.policy = policy;
        if let Some(handler) = subscription.owner {
            self.state.catalog.handlers.edit(handler).deployment.policy = policy;
        }
        self.emit(Event::Ready(id));
        Ok(Reply::Done)
    }

    /// A queue's own topic goes with it. Dead letters stay, if there are any.
    pub fn remove_subscription(&mut self, id: SubscriptionId) -> Result<()> {
        let catalog = &self.state.catalog;
        let (name, dead) = (catalog.subscriptions[id].name.clone(), catalog.subscriptions[id].dead);
        let own = catalog.own_topic(&catalog.subscriptions[id]).map(|topic| (topic.id, topic.role));
        self.unbind_everywhere(id)?;
        self.set_topics(id, Vec::new(), &Start::Earliest);
        self.undo_redrives(id, dead)?;
        self.stop_reading(id, dead);
        self.state.catalog.subscriptions.remove(&name);
        self.emit(Event::Unsubscribed(id));

        match own {
            Some((topic, Role::Queue)) => self.remove_topic(topic),
            Some((topic, _)) => self.state.catalog.topics.edit(topic).queue = None,
            None => {}
        }
        let letters = &self.state.partitions[&dead];
        if letters.dead_letter_count() == 0 && letters.progress.is_empty() {
            self.remove_topic(dead.topic);
        }
        Ok(())
    }

    /// Pausing a handler leaves the other consumers of its queue running.
    pub fn pause(&mut self, name: &Name, paused: bool) -> Result<Reply> {
        let catalog = &mut self.state.catalog;
        let id = catalog.subscription(name)?.id;
        match catalog.handlers.named(name).map(|handler| handler.id) {
            Some(handler) => catalog.handlers.edit(handler).paused = paused,
            None => catalog.subscriptions.edit(id).paused = paused,
        }
        self.emit(Event::Ready(id));
        Ok(Reply::Done)
    }

    pub fn replay(&mut self, name: &Name, start: &Start) -> Result<Reply> {
        let subscription = self.state.catalog.subscription(name)?;
        let id = subscription.id;
        for partition in self.state.catalog.partitions_of(subscription) {
            self.start_over(id, partition, start);
        }
        Ok(self.backlog(id))
    }

    pub fn start_over(&mut self, id: SubscriptionId, partition: PartitionId, start: &Start) {
        let owner = self.stop_reading(id, partition);
        self.start_reading(id, partition, start, owner);
    }
}
