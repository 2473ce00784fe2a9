//! Commands on topics and their logs.

use itertools::Itertools;

use super::Apply;
use crate::error::require;
use crate::progress::{OffsetSet, Progress};
use crate::{
    Batch, Error, Event, Kind, LogChange, Name, Offset, Partition, PartitionId, Reply, Result,
    Role, Topic, TopicId, TopicSettings,
};

const MAX_PARTITIONS: u32 = 10_000;
const TOPIC_DELETED: Error = Error::Stale("the topic was deleted");

fn check(partitions: u32, settings: &TopicSettings) -> Result<()> {
    require!(
        (1..=MAX_PARTITIONS).contains(&partitions),
        "a topic can have 1 to {MAX_PARTITIONS} partitions"
    );
    require!(
        (1 << 10..=1 << 30).contains(&settings.segment_bytes),
        "a segment can be 1 KiB to 1 GiB"
    );
    Ok(())
}

impl Apply<'_> {
    pub fn create_topic(
        &mut self,
        name: &Name,
        partitions: u32,
        settings: TopicSettings,
    ) -> Result<Reply> {
        self.state.catalog.vhost(&name.vhost)?;
        name.check_plain(Kind::Topic)?;
        check(partitions, &settings)?;
        if self.state.catalog.topics.named(name).is_some() {
            return Err(Error::Exists(Kind::Topic, name.clone()));
        }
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
    ) -> Result<Reply> {
        let topic = self.state.catalog.topic(name)?;
        let (id, had) = (topic.id, topic.partitions);
        topic.check_writable()?;
        check(partitions, &settings)?;
        require!(
            partitions == had || !topic.by_priority,
            "the partitions of {name:?} are its priorities"
        );
        require!(partitions >= had, "{name:?} has {had} partitions, and cannot have fewer");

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
        let readers = self.state.partitions[&catalog.topic(name)?.partition(0)?].readers();
        let readers = readers.map(|id| &catalog.subscriptions[id].name).join(", ");
        if !readers.is_empty() {
            return Err(Error::Conflict(format!(
                "the topic {name:?} is in use; first delete these handlers or queues: {readers}"
            )));
        }
        self.remove_topic(catalog.topic(name)?.id);
        Ok(Reply::Done)
    }

    /// Removes a topic that nothing reads.
    pub fn remove_topic(&mut self, id: TopicId) {
        let topics = &mut self.state.catalog.topics;
        let Some(topic) = topics.remove(&topics[id].name.clone()) else { return };
        for partition in topic.partition_ids() {
            if let Some(dead) = self.state.partitions.remove(&partition).and_then(|p| p.dead) {
                dead.discard(self.tables);
            }
        }
        self.effects.logs.push(LogChange::Delete(topic.id));
        self.emit(Event::Appended(topic.id));
    }

    pub fn publish(&mut self, partition: PartitionId, batch: Batch) -> Result<Reply> {
        let topic = self.state.catalog.topics.get(partition.topic).ok_or(TOPIC_DELETED)?;
        topic.check_writable()?;
        topic.partition(partition.index)?;
        Ok(Reply::Appended(self.append(partition, batch)))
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
