//! Commands that deploy, roll back and delete handlers.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::Apply;
use crate::table::Table;
use crate::{
    Deployment, Error, Event, Handler, HandlerId, Kind, Name, Policy, Reply, Result, Source, Start,
    SubscriptionId, TopicId,
};

impl Apply<'_> {
    pub fn deploy(
        &mut self,
        name: &Name,
        deployment: Deployment,
        code: &Bytes,
        start: &Start,
    ) -> Result<Reply> {
        deployment.check()?;
        self.check_grants(name, &deployment)?;
        let hash = deployment.plugin.hash.clone();
        let subscription = match self.state.catalog.handlers.named(name) {
            Some(handler) => self.replace(handler.id, deployment, start)?,
            None => self.add_handler(name, deployment, start)?,
        };
        self.state.catalog.plugins.entry(hash).or_insert_with(|| {
            let table = Table::new(&mut self.state.ids);
            table.put(self.tables, (0, 0), code);
            table
        });
        Ok(self.backlog(subscription))
    }

    /// A mistyped name should be heard of now, and not from every message.
    fn check_grants(&self, name: &Name, Deployment { grants, .. }: &Deployment) -> Result<()> {
        let catalog = &self.state.catalog;
        for topic in grants.named_topics() {
            catalog.topic(&name.sibling(topic))?.check_writable()?;
        }
        grants
            .named_exchanges()
            .try_for_each(|exchange| catalog.check_publishable(&name.vhost, exchange))
    }

    fn topics_of(&self, name: &Name, deployment: &Deployment) -> Result<Vec<TopicId>> {
        self.readable_topics(name, deployment.topics().iter().map(|t| t.topic.as_str()))
    }

    /// A queue's order and limits hold for all its consumers, so a handler cannot bring its own.
    fn check_fits_queue(&self, queue: &Name, deployment: &Deployment) -> Result<SubscriptionId> {
        let subscription = self.state.catalog.queue(queue)?;
        subscription.check_open_to(None)?;
        if deployment.policy != (Policy { retry: deployment.policy.retry, ..subscription.policy }) {
            return Err(Error::Conflict(format!(
                "order, TTL and length limit belong to the queue {queue:?}; alter them there"
            )));
        }
        Ok(subscription.id)
    }

    fn add_handler(
        &mut self,
        name: &Name,
        deployment: Deployment,
        start: &Start,
    ) -> Result<SubscriptionId> {
        name.check_plain(Kind::Handler)?;
        self.check_name_is_free(name)?;
        let id = HandlerId(self.state.ids.next());
        let subscription = if let Source::Queue(queue) = &deployment.source {
            self.check_fits_queue(&name.sibling(queue), &deployment)?
        } else {
            let topics = self.topics_of(name, &deployment)?;
            let subscription = self.add_subscription(name, deployment.policy, Some(id));
            self.set_topics(subscription, topics, start);
            subscription
        };
        let handler = Handler {
            id,
            name: name.clone(),
            subscription,
            version: 1,
            deployed: self.now,
            deployment,
            previous: None,
            paused: false,
        };
        self.state.catalog.handlers.insert(id, name.clone(), handler);
        Ok(subscription)
    }

    fn replace(
        &mut self,
        id: HandlerId,
        deployment: Deployment,
        start: &Start,
    ) -> Result<SubscriptionId> {
        let handler = &self.state.catalog.handlers[id];
        let (name, subscription) = (&handler.name, handler.subscription);
        match (&handler.deployment.source, &deployment.source) {
            (Source::Topics(_), Source::Topics(_)) => {
                let topics = self.topics_of(name, &deployment)?;
                let catalog = &self.state.catalog;
                let mut left = catalog.partitions_of(&catalog.subscriptions[subscription]);
                left.retain(|partition| !topics.contains(&partition.topic));
                if !left.is_empty() {
                    // A redriven call may be running on the state of one of them.
                    self.end_epoch(subscription, catalog.subscriptions[subscription].dead);
                }
                self.forget_state(id, left);
                self.set_topics(subscription, topics, start);
                self.state.catalog.subscriptions.edit(subscription).policy = deployment.policy;
            }
            (Source::Queue(old), Source::Queue(new)) if old == new => {
                self.check_fits_queue(&name.sibling(new), &deployment)?;
            }
            _ => {
                return Err(Error::Conflict(format!(
                    "a redeploy cannot move {name:?} onto or off a queue; delete the handler first"
                )));
            }
        }
        let handler = self.state.catalog.handlers.edit(id);
        handler.previous = Some(std::mem::replace(&mut handler.deployment, deployment));
        handler.version += 1;
        handler.deployed = self.now;
        self.hurry_retries(subscription);
        self.retire_code(subscription, id);
        Ok(subscription)
    }

    /// New code is most likely a fix, so what failed under the old code need not wait.
    fn hurry_retries(&mut self, id: SubscriptionId) {
        let subscription = &self.state.catalog.subscriptions[id];
        let partitions = self.state.catalog.partitions_of(subscription);
        for partition in partitions.into_iter().chain([subscription.dead]) {
            if let Some(progress) = self.state.partition_mut(partition).progress.get_mut(&id) {
                progress.waiting.hurry(self.now);
            }
        }
    }

    pub fn rollback(&mut self, name: &Name) -> Result<Reply> {
        let handler = self.state.catalog.handler(name)?;
        let mut previous = handler.previous.clone().ok_or_else(|| {
            Error::Conflict(format!("{name:?} has no earlier version to roll back to"))
        })?;
        // Only a deploy starts or stops reading a topic: progress is too valuable to lose by undo.
        previous.source = handler.deployment.source.clone();
        if let Source::Queue(_) = previous.source {
            let queue = self.state.catalog.subscriptions[handler.subscription].policy;
            previous.policy = Policy { retry: previous.policy.retry, ..queue };
        }
        let subscription = self.replace(handler.id, previous, &Start::Earliest)?;
        Ok(self.backlog(subscription))
    }

    pub fn delete_handler(&mut self, name: &Name) -> Result<Reply> {
        let &Handler { id, subscription, .. } = self.state.catalog.handler(name)?;
        let read = &self.state.catalog.subscriptions[subscription];
        let (owned, dead) = (read.owner == Some(id), read.dead);
        self.forget_state(id, self.state.catalog.partitions_of(read).into_iter().chain([dead]));
        if owned {
            self.remove_subscription(subscription)?;
        }
        self.state.catalog.handlers.remove(name);
        self.retire_code(subscription, id);
        Ok(Reply::Done)
    }

    fn retire_code(&mut self, subscription: SubscriptionId, handler: HandlerId) {
        self.emit(Event::CodeRetired(subscription, handler));
        let catalog = &mut self.state.catalog;
        let kept = catalog.handlers.iter().flat_map(|h| h.previous.iter().chain([&h.deployment]));
        let kept: BTreeSet<_> = kept.map(|deployment| &deployment.plugin.hash).collect();
        for (_, code) in catalog.plugins.extract_if(.., |hash, _| !kept.contains(hash)) {
            code.discard(self.tables);
        }
    }
}
