//! Commands that make and delete queues.

use itertools::Itertools;

use super::Apply;
use crate::routing::QueueSpec;
use crate::{
    Error, Kind, Name, Order, Policy, Reply, Result, Role, Start, SubscriptionId, TopicSettings,
    name,
};

impl Apply<'_> {
    pub fn create_queue(
        &mut self,
        name: &Name,
        topics: &[String],
        policy: Policy,
        start: &Start,
    ) -> Result<Reply> {
        name.check_plain(Kind::Queue)?;
        policy.check()?;
        let spec = self.state.catalog.vhost(&name.vhost)?.complete(QueueSpec::default());
        self.add_queue(name, topics.iter().map(String::as_str), policy, start, spec)
    }

    pub fn declare_queue(&mut self, name: &Name, spec: QueueSpec) -> Result<Reply> {
        spec.check()?;
        if let Ok(current) = self.state.catalog.queue(name) {
            return current.check_equivalent(&spec).map(|()| Reply::Done);
        }
        name::check_amqp(Kind::Queue, &name.local)?;
        let topic = spec.topic()?.map(String::from);
        self.add_queue(
            name,
            topic.as_deref().into_iter(),
            Policy::new(Order::None),
            &Start::Earliest,
            spec,
        )
    }

    fn add_queue<'a>(
        &mut self,
        name: &Name,
        topics: impl Iterator<Item = &'a str>,
        policy: Policy,
        start: &Start,
        spec: QueueSpec,
    ) -> Result<Reply> {
        self.check_name_is_free(name)?;
        let topics = self.readable_topics(name, topics)?;
        if topics.is_empty() {
            self.vacate(name)?;
        }
        let id = self.add_subscription(name, policy, None);
        self.state.catalog.subscriptions.edit(id).queue.spec = spec;
        self.refresh_queue(id)?;
        if topics.is_empty() {
            let levels =
                u32::from(self.state.catalog.subscriptions[id].queue.rules.max_priority) + 1;
            let own = self.add_topic(name, levels, Role::Ordinary, TopicSettings::default());
            self.set_topics(id, vec![own], start);
            let topic = self.state.catalog.topics.edit(own);
            (topic.role, topic.queue, topic.by_priority) = (Role::Queue, Some(id), levels > 1);
        } else {
            self.set_topics(id, topics, start);
        }
        Ok(self.backlog(id))
    }

    /// Frees a name for a queue's own topic. Only dead letters make way, by taking their next name.
    fn vacate(&mut self, name: &Name) -> Result<()> {
        let topics = &mut self.state.catalog.topics;
        if topics.named(name).is_some_and(|topic| topic.role != Role::DeadLetters) {
            return Err(Error::Conflict(format!(
                "a topic named {name:?} already exists; to read it, name it as the queue's topic \
                 (over AMQP, in the argument x-topic)"
            )));
        }
        if let Some(mut letters) = topics.remove(name) {
            while letters.name == *name || topics.named(&letters.name).is_some() {
                letters.name = name.sibling(&format!("{}~", letters.name));
            }
            topics.insert(letters.id, letters.name.clone(), letters);
        }
        Ok(())
    }

    pub fn delete_empty_queue(&mut self, id: SubscriptionId, appended: u64) -> Result<Reply> {
        match self.state.catalog.subscriptions.get(id) {
            Some(queue) if self.state.appended_to(queue) > appended => {
                Err(Error::Conflict(format!("the queue {:?} is not empty", queue.name)))
            }
            _ => self.delete_queue(id),
        }
    }

    pub fn delete_queue(&mut self, id: SubscriptionId) -> Result<Reply> {
        let catalog = &self.state.catalog;
        let name =
            &catalog.subscriptions.get(id).ok_or(Error::Stale("the queue was deleted"))?.name;
        let handlers = catalog.handlers_on(id).map(|handler| &handler.name).join(", ");
        if !handlers.is_empty() {
            return Err(Error::Conflict(format!(
                "the queue {name:?} is in use; first delete these handlers: {handlers}"
            )));
        }
        self.remove_subscription(id)?;
        Ok(Reply::Done)
    }
}
