//! Commands on topics and their logs.

use itertools::Itertools;

use super::Apply;
use crate::producers::Producers;
use crate::progress::{OffsetSet, Progress};
use crate::{
    Batch, Error, Event, LogChange, Name, Offset, Partition, PartitionId, Reply, Result, Role,
    Sequence, Start, Topic, TopicId, TopicSettings,
};

const TOPIC_DELETED: Error = Error::Stale("the topic was deleted");

impl Apply<'_> {
    pub fn create_topic(
        &mut self,
        name: &Name,
        partitions: u32,
        settings: TopicSettings,
    ) -> Result<Reply> {
        self.state.catalog.check_new_topic(name, partitions, &settings)?;
        self.add_topic(name, partitions, Role::Ordinary, settings);
        Ok(Reply::Done)
    }

    pub fn add_topic(
        &mut self,
        name: &Name,
        partitions: u32,
        role: Role,
        settings: TopicSettings,
    ) -> TopicId {
        let id = TopicId(self.state.ids.next());
        let topic = Topic {
            id,
            name: name.clone(),
            partitions,
            role,
            queue: None,
            by_priority: false,
            settings,
        };
        for partition in topic.partition_ids() {
            let dead = (role == Role::DeadLetters).then(|| OffsetSet::new(&mut self.state.ids));
            self.state.partitions.insert(partition, Partition { dead, ..Partition::default() });
        }
        self.state.catalog.topics.insert(id, topic.name.clone(), topic);
        id
    }

    pub fn alter_topic(
        &mut self,
        name: &Name,
        partitions: u32,
        settings: TopicSettings,
        force: bool,
    ) -> Result<Reply> {
        let topic = self.state.catalog.topic(name)?;
        let (id, had) = (topic.id, topic.partitions);
        topic.check_change(partitions, &settings)?;
        if partitions > had && !force {
            self.check_no_state_on(topic)?;
        }

        let readers = self.state.partitions[&topic.partition(0)?].readers().collect_vec();
        for index in had..partitions {
            let ids = &mut self.state.ids;
            let progress = readers.iter().map(|&r| (r, Progress::starting_at(0, ids))).collect();
            let partition = Partition { progress, ..Partition::default() };
            self.state.partitions.insert(PartitionId { topic: id, index }, partition);
        }
        let topic = self.state.catalog.topics.edit(id);
        topic.partitions = partitions;
        topic.settings = settings;
        Ok(Reply::Done)
    }

    pub fn delete_topic(&mut self, name: &Name) -> Result<Reply> {
        let catalog = &self.state.catalog;
        let topic = catalog.topic(name)?;
        let readers = self.state.partitions[&topic.partition(0)?].readers();
        let (share_groups, readers): (Vec<_>, Vec<_>) = readers.partition(|&id| {
            catalog.subscriptions[id].share_group
                && catalog.subscriptions[id].dead.topic != topic.id
        });
        let readers = readers.iter().map(|&id| &catalog.subscriptions[id].name).join(", ");
        if !readers.is_empty() {
            return Err(Error::Conflict(format!(
                "the topic {name:?} is in use; first delete these handlers or queues: {readers}"
            )));
        }
        let topic = topic.id;
        for id in share_groups {
            let others = self.state.catalog.subscriptions[id].topics.iter().copied();
            self.set_topics(id, others.filter(|&other| other != topic).collect(), &Start::Earliest);
        }
        self.remove_topic(topic);
        Ok(Reply::Done)
    }

    /// A queue's own topic that has another reader must keep what the queue has settled.
    pub fn make_ordinary(&mut self, topic: TopicId) {
        let topic = self.state.catalog.topics.edit(topic);
        if topic.role == Role::Queue {
            topic.role = Role::Ordinary;
        }
    }

    /// Removes a topic that nothing reads.
    pub fn remove_topic(&mut self, id: TopicId) {
        let topics = &mut self.state.catalog.topics;
        let Some(topic) = topics.remove(&topics[id].name.clone()) else { return };
        for partition in topic.partition_ids().filter_map(|id| self.state.partitions.remove(&id)) {
            partition.dead.into_iter().for_each(|dead| dead.discard(self.tables));
            partition.states.into_values().for_each(|state| state.discard(self.tables));
            partition.producers.into_iter().for_each(|known| known.discard(self.tables));
        }
        // A group that commits on a queue's topic makes it ordinary.
        if topic.role != Role::Queue {
            let partitions =
                PartitionId { topic: id, index: 0 }..PartitionId { topic: id, index: u32::MAX };
            for group in self.state.groups.values_mut() {
                group.offsets.extract_if(partitions.clone(), |_, _| true).for_each(drop);
            }
        }
        self.effects.logs.push(LogChange::Delete(topic.id));
        self.emit(Event::Appended(topic.id));
    }

    fn check_appendable(&self, partition: PartitionId) -> Result<()> {
        let topic = self.state.catalog.topics.get(partition.topic).ok_or(TOPIC_DELETED)?;
        topic.check_writable()?;
        topic.partition(partition.index).map(drop)
    }

    pub fn publish(&mut self, partition: PartitionId, batch: Batch) -> Result<Reply> {
        self.check_appendable(partition)?;
        Ok(Reply::Appended(self.append(partition, batch)))
    }

    pub fn publish_once(
        &mut self,
        id: PartitionId,
        batch: Batch,
        sequence: Sequence,
    ) -> Result<Reply> {
        self.check_appendable(id)?;
        let partition = self.state.partitions.get_mut(&id).ok_or(TOPIC_DELETED)?;
        let ids = &mut self.state.ids;
        let producers = partition.producers.get_or_insert_with(|| Producers::new(ids, self.now));
        producers.forget_the_quiet(self.tables, ids, self.now);
        let earlier = producers.admit(self.tables, sequence, batch.count, partition.end)?;
        Ok(Reply::Appended(earlier.unwrap_or_else(|| self.append(id, batch))))
    }

    pub fn find_batch(&self, id: PartitionId, count: u32, sequence: Sequence) -> Result<Reply> {
        let partition = self.state.partitions.get(&id).ok_or(TOPIC_DELETED)?;
        let Some(producers) = &partition.producers else { return Ok(Reply::Done) };
        Ok(producers.find(self.tables, sequence, count)?.map_or(Reply::Done, Reply::Appended))
    }

    pub fn append(&mut self, id: PartitionId, batch: Batch) -> Offset {
        let partition = self.state.partition_mut(id);
        let offset = partition.end;
        partition.end += u64::from(batch.count);
        if batch.expiring {
            partition.expiring_end = partition.end;
        }
        self.effects.events.extend(partition.readers().map(Event::Ready));
        self.emit(Event::Appended(id.topic));

        let topic = &self.state.catalog.topics[id.topic];
        self.effects.logs.push(LogChange::Append {
            partition: id,
            topic: topic.name.local.clone(),
            segment_bytes: topic.settings.segment_bytes,
            offset,
            time: self.now,
            batch,
        });
        offset
    }

    pub fn trim(&mut self, id: PartitionId, start: Offset) -> Result<Reply> {
        let partition = self.state.partitions.get_mut(&id).ok_or(TOPIC_DELETED)?;
        let start = start.min(partition.first_needed(self.tables)?);
        if start > partition.start {
            partition.start = start;
            self.effects.logs.push(LogChange::Trim { partition: id, start });
        }
        Ok(Reply::Done)
    }
}
