//! Applies journaled commands to the state. It is deterministic, reads only what was journaled,
//! and a command that is refused changes nothing that a user can see.

mod dead_letters;
mod groups;
mod handler_state;
mod handlers;
mod queues;
mod settle;
mod subscriptions;
mod topics;
mod topology;

use crate::{Command, Effects, Event, Reply, Result, State, Tables, Timestamp};

struct Apply<'a> {
    state: &'a mut State,
    tables: &'a mut dyn Tables,
    effects: &'a mut Effects,
    now: Timestamp,
}

impl State {
    pub fn apply(
        &mut self,
        tables: &mut dyn Tables,
        index: u64,
        now: Timestamp,
        command: Command,
        effects: &mut Effects,
    ) -> Result<Reply> {
        self.applied = index;
        self.now = now;
        Apply { state: self, tables, effects, now }.command(command)
    }
}

impl Apply<'_> {
    fn command(&mut self, command: Command) -> Result<Reply> {
        let reply = match command {
            Command::Append { partition, batch } => return self.publish(partition, batch),
            Command::AppendOnce { partition, batch, sequence } => {
                return self.publish_once(partition, batch, sequence);
            }
            Command::FindBatch { partition, count, sequence } => {
                return self.find_batch(partition, count, sequence);
            }
            Command::Trim { partition, start } => return self.trim(partition, start),
            Command::Assign { subscription, owners } => return self.assign(subscription, owners),
            Command::Settle { subscription, partition, epoch, sequence, outcomes, yielded } => {
                return self.settle(subscription, partition, (epoch, sequence), outcomes, yielded);
            }
            Command::SweepState { handler, partition, from, before } => {
                return self.sweep_state(handler, partition, from, before);
            }
            Command::Barrier => return Ok(Reply::Done),
            Command::Redrive { name, offsets } => return self.redrive(&name, offsets),
            Command::PurgeDead { name, offsets } => return self.purge_dead(&name, offsets),
            Command::ChangeGroup { name, change } => return self.change_group(name, *change),
            Command::CommitOffsets { group, by, offsets } => {
                return self.commit_offsets(group, &by, offsets);
            }
            Command::ForgetOffsets { group, partitions } => {
                return self.forget_offsets(&group, &partitions);
            }
            Command::ConfigureGroup { name, configs } => {
                return self.configure_group(name, configs);
            }

            Command::CreateTopic { name, partitions, settings } => {
                self.create_topic(&name, partitions, settings)
            }
            Command::AlterTopic { name, partitions, settings, force } => {
                self.alter_topic(&name, partitions, settings, force)
            }
            Command::DeleteTopic { name } => self.delete_topic(&name),
            Command::CreateQueue { name, topics, policy, start } => {
                self.create_queue(&name, &topics, policy, &start)
            }
            Command::AlterSubscription { name, policy } => self.alter_subscription(&name, policy),
            Command::DeleteQueue { id } => self.delete_queue(id),
            Command::DeleteEmptyQueue { id, appended } => self.delete_empty_queue(id, appended),
            Command::Deploy { name, deployment, code, start } => {
                self.deploy(&name, *deployment, &code, &start)
            }
            Command::Rollback { name } => self.rollback(&name),
            Command::DeleteHandler { name } => self.delete_handler(&name),
            Command::Pause { name, paused } => self.pause(&name, paused),
            Command::Replay { name, start } => self.replay(&name, &start),
            Command::CreateVhost { name, default_queue_type } => {
                self.create_vhost(name, default_queue_type.as_deref())
            }
            Command::DeleteVhost { name } => self.delete_vhost(&name),
            Command::DeclareQueue { name, spec } => self.declare_queue(&name, spec),
            Command::DeclareExchange { name, spec } => self.declare_exchange(&name, spec),
            Command::DeleteExchange { name, if_unused } => self.delete_exchange(&name, if_unused),
            Command::Bind { vhost, binding } => self.bind(&vhost, binding),
            Command::Unbind { vhost, binding } => self.unbind(&vhost, &binding),
            Command::SetPolicy { name, policy } => self.set_policy(&name, policy.map(|p| *p)),
            Command::DropTransient => self.drop_transient(),
            Command::NameCluster { id } => {
                self.state.catalog.cluster_id.get_or_insert(id);
                Ok(Reply::Done)
            }
            Command::DeleteGroup { name, if_expired } => self.delete_group(&name, if_expired),
            Command::ResetShare { group, offsets, forget } => {
                self.reset_share(&group, offsets, &forget)
            }
            Command::Share { group, topics, policy, start } => {
                self.share(group, &topics, policy, &start)
            }
        }?;
        self.emit(Event::CatalogChanged);
        Ok(reply)
    }

    fn emit(&mut self, event: Event) {
        self.effects.events.push(event);
    }
}
