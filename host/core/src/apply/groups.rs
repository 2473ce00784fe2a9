//! Commands on Kafka's groups: their members, offsets and configs, and share groups' subscriptions.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::Apply;
use crate::error::require;
use crate::group::{self, Change, Committed, Group, Identity, Protocol, Refusal};
use crate::{
    DEFAULT_VHOST, Error, Kind, Name, Offset, PartitionId, Policy, Reply, Result, Start, TopicId,
    name,
};

impl Apply<'_> {
    fn used_group(&mut self, name: Arc<str>) -> &mut Group {
        let group = self.state.groups.entry(name).or_default();
        group.last_used = self.now;
        group
    }

    pub fn change_group(&mut self, name: Arc<str>, change: Change) -> Result<Reply> {
        let had = self.state.groups.get(&name).map(|group| group.head.protocol);
        // Only `share` makes a share group, and only its deletion ends one.
        if (had == Some(Protocol::Share)) != (change.head.protocol == Protocol::Share) {
            return Err(Error::Stale("the group was deleted, or made anew"));
        }
        let members = change.members.iter().filter_map(|(_, member)| member.as_ref());
        for topic in members.flat_map(|member| &member.topics).unique() {
            let topic = self.state.catalog.topics.find(DEFAULT_VHOST, topic).map(|topic| topic.id);
            topic.into_iter().for_each(|topic| self.make_ordinary(topic));
        }
        self.used_group(name).apply(change);
        Ok(Reply::Done)
    }

    pub fn commit_offsets(
        &mut self,
        name: Arc<str>,
        by: &Identity,
        mut offsets: Vec<(PartitionId, Committed)>,
    ) -> Result<Reply> {
        group::check_name(&name)?;
        let partitions = offsets.iter().map(|(id, _)| *id);
        self.state
            .groups
            .get(&name)
            .unwrap_or(&Group::default())
            .check_commit(by, partitions)
            .map_err(Error::Group)?;
        offsets.retain(|(id, _)| self.state.partitions.contains_key(id));
        offsets.iter().for_each(|(id, _)| self.make_ordinary(id.topic));
        self.used_group(name).offsets.extend(offsets);
        Ok(Reply::Done)
    }

    pub fn forget_offsets(&mut self, name: &str, partitions: &[PartitionId]) -> Result<Reply> {
        let missing = || Error::NotFound(Kind::Group, name.into());
        let group = self.state.groups.get_mut(name).ok_or_else(missing)?;
        partitions.iter().for_each(|id| _ = group.offsets.remove(id));
        Ok(Reply::Done)
    }

    pub fn delete_group(&mut self, name: &str, if_expired: bool) -> Result<Reply> {
        let group = self.state.group(name)?;
        if !group.members.is_empty() || (if_expired && group.expires() > Some(self.now)) {
            return Err(Error::Group(Refusal::NotEmpty));
        }
        if let Ok(subscription) = self.state.catalog.share_group(name) {
            self.remove_subscription(subscription.id)?;
        }
        self.state.groups.remove(name);
        self.state.group_configs.remove(name);
        Ok(Reply::Done)
    }

    pub fn configure_group(
        &mut self,
        name: Arc<str>,
        configs: BTreeMap<String, String>,
    ) -> Result<Reply> {
        match configs.is_empty() {
            true => self.state.group_configs.remove(&name),
            false => self.state.group_configs.insert(name, configs),
        };
        Ok(Reply::Done)
    }

    pub fn share(
        &mut self,
        local: Arc<str>,
        topics: &[String],
        policy: Policy,
        start: &Start,
    ) -> Result<Reply> {
        let name = Name::from(&*local);
        let more = self.readable_topics(&name, topics.iter().map(String::as_str))?;
        let id = match (self.state.catalog.share_group(&local), self.state.groups.get(&local)) {
            (Ok(subscription), _) => subscription.id,
            (_, Some(other)) => {
                return Err(Error::Group(Refusal::OtherProtocol(other.head.protocol)));
            }
            (_, None) => {
                name::check_amqp(Kind::Group, &local)?;
                self.check_name_is_free(&name)?;
                policy.check()?;
                self.used_group(local).head.protocol = Protocol::Share;
                let id = self.add_subscription(&name, policy, None);
                self.state.catalog.subscriptions.edit(id).share_group = true;
                id
            }
        };
        let read = self.state.catalog.subscriptions[id].topics.iter().copied();
        self.set_topics(id, read.chain(more).unique().collect(), start);
        Ok(Reply::Done)
    }

    pub fn reset_share(
        &mut self,
        group: &str,
        offsets: BTreeMap<PartitionId, Offset>,
        forget: &[TopicId],
    ) -> Result<Reply> {
        let subscription = self.state.catalog.share_group(group)?;
        if !self.state.group(group)?.members.is_empty() {
            return Err(Error::Group(Refusal::NotEmpty));
        }
        let own_letters = offsets.contains_key(&subscription.dead);
        require!(!own_letters, "{group:?} cannot read its own dead letters");
        let named = offsets
            .keys()
            .copied()
            .filter(|id| self.state.partitions.contains_key(id))
            .collect_vec();
        let topics = subscription.topics.iter().copied().chain(named.iter().map(|id| id.topic));
        let (id, topics) =
            (subscription.id, topics.unique().filter(|id| !forget.contains(id)).collect());
        self.set_topics(id, topics, &Start::Latest);
        let start = Start::At(offsets);
        for partition in named.into_iter().filter(|partition| !forget.contains(&partition.topic)) {
            self.start_over(id, partition, &start);
        }
        Ok(Reply::Done)
    }
}
