//! The protocols in which the broker assigns, and members learn of it through their heartbeats.
//!
//! A plan gives each member a target. A member first gives up what is not in its target, and gets a
//! partition only once no other holds it. In a share group, all hold every partition at once.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::{Client, Identity, Live, Member, MemberId, Pattern, Phase, Protocol, Refusal};
use crate::{PartitionId, Timestamp, TopicId};

const DEFAULT_ASSIGNOR: &str = "sticky";
// The epochs that have a meaning of their own.
const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member that will be back.
const AWAY: i32 = -2;

/// What is `None` has not changed since its last heartbeat.
pub struct Heartbeat {
    pub protocol: Protocol,
    pub who: Identity,
    /// Counts only when it joins.
    pub client: Client,
    pub topics: Option<BTreeSet<Arc<str>>>,
    /// Empty for none.
    pub pattern: Option<String>,
    pub assignor: Option<String>,
    pub owned: Option<BTreeSet<PartitionId>>,
}

#[derive(Debug)]
pub struct Beat {
    pub epoch: i32,
    /// Left out if the member must know it already.
    pub assignment: Option<BTreeSet<PartitionId>>,
    /// There will be news for it soon.
    pub in_flux: bool,
}

/// The topics that groups can read, by name.
pub type Topics = BTreeMap<Arc<str>, TopicShape>;

#[derive(Clone, Copy)]
pub struct TopicShape {
    pub id: TopicId,
    pub partitions: u32,
    /// No pattern matches it.
    pub internal: bool,
}

pub struct PlanWanted {
    pub epoch: i32,
    pub assignor: String,
    /// Under the names that [`Live::adopt`] expects.
    pub members: BTreeMap<Arc<str>, Member>,
    pub topics: Arc<Topics>,
}

#[derive(Default)]
pub(super) struct Planning {
    /// Members or topics may have changed since the fingerprint was taken.
    pub outdated: bool,
    /// A member that has not given up its partitions by then is expelled.
    pub revoke_by: BTreeMap<MemberId, Timestamp>,
    held: HashSet<PartitionId>,
    topics: Arc<Topics>,
    has_seen_topics: bool,
    /// What each pattern matches among those topics.
    matches: HashMap<String, Vec<Arc<str>>>,
}

/// What an assignor knows a member by: a name that outlasts a restart, if it has one.
fn lasting_name<'a>(id: &'a MemberId, member: &'a Member) -> &'a Arc<str> {
    member.client.instance.as_ref().unwrap_or(id)
}

impl TopicShape {
    pub fn partition_ids(self) -> impl Iterator<Item = PartitionId> {
        (0..self.partitions).map(move |index| PartitionId { topic: self.id, index })
    }
}

impl Planning {
    pub fn resume(members: &BTreeMap<MemberId, Member>, now: Timestamp) -> Planning {
        let revoking = members.iter().filter(|(_, member)| !member.planned.revoking.is_empty());
        Planning {
            revoke_by: revoking
                .map(|(id, m)| (id.clone(), now + m.client.rebalance_timeout))
                .collect(),
            held: members.values().flat_map(Member::held).copied().collect(),
            ..Planning::default()
        }
    }

    pub fn replace(&mut self, before: Option<&Member>, after: Option<&Member>) {
        before.into_iter().flat_map(Member::held).for_each(|id| _ = self.held.remove(id));
        self.held.extend(after.into_iter().flat_map(Member::held));
    }

    /// The topics that exist, of those that a member asks for.
    fn topics_of(&mut self, member: &Member) -> BTreeSet<Arc<str>> {
        let named =
            member.planned.named_topics.iter().filter(|name| self.topics.contains_key(*name));
        let matched = member.planned.pattern.as_ref().map(|pattern| {
            &*self.matches.entry(pattern.clone()).or_insert_with(|| {
                let Ok(pattern) = Pattern::new(pattern) else { return Vec::new() };
                let public = self.topics.iter().filter(|(_, t)| !t.internal).map(|(name, _)| name);
                public.filter(|name| pattern.matches(name)).cloned().collect()
            })
        });
        named.chain(matched.into_iter().flatten()).cloned().collect()
    }
}

impl<R> Live<R> {
    /// Call this before handing it heartbeats.
    pub fn see(&mut self, topics: Arc<Topics>) {
        if !Arc::ptr_eq(&topics, &self.planning.topics) {
            (self.planning.topics, self.planning.outdated) = (topics, true);
            self.planning.has_seen_topics = true;
            self.planning.matches.clear();
        }
    }

    pub(super) fn heartbeat(&mut self, heartbeat: Heartbeat) -> Result<Beat, Refusal> {
        let Heartbeat { protocol, who, client, topics, pattern, assignor, owned } = heartbeat;
        self.check_protocol(protocol)?;
        let id = &who.member;
        match who.epoch {
            JOINING => self.admit(protocol, id, client)?,
            LEAVING | AWAY => return self.depart(&who),
            _ => self.check_epoch(&who, owned.as_ref())?,
        }
        self.heard_from(id);

        // A client says everything again when it may have missed an answer.
        let restates = topics.is_some() || pattern.is_some();
        if restates || assignor.is_some() {
            self.planning.outdated = true;
            self.edit(id, |Member { planned, .. }| {
                topics.into_iter().for_each(|topics| planned.named_topics = topics);
                planned.pattern = pattern.or(planned.pattern.take()).filter(|p| !p.is_empty());
                planned.assignor = assignor.or(planned.assignor.take());
            });
        }
        self.review();
        let changed = match protocol {
            Protocol::Share => self.share_all(id),
            _ => self.reconcile(id, owned.as_ref()),
        };
        let (head, member) = (&self.group.head, &self.group.members[id]);
        let news = changed || restates || who.epoch != member.planned.epoch;
        Ok(Beat {
            epoch: member.planned.epoch,
            assignment: news.then(|| member.assigned.clone()),
            in_flux: protocol == Protocol::Consumer
                && (head.plan_epoch < head.epoch || !member.is_reconciled(head)),
        })
    }

    fn admit(&mut self, protocol: Protocol, id: &MemberId, client: Client) -> Result<(), Refusal> {
        let earlier =
            client.instance.as_ref().and_then(|instance| self.group.with_instance(instance));
        let earlier = earlier.unwrap_or(id).clone();
        if earlier != *id && self.group.members[&earlier].planned.epoch != AWAY {
            return Err(Refusal::InstanceInUse);
        }
        // One that joins holds nothing, so it has nothing to give up.
        let mut member = self.take(&earlier, Refusal::InstanceTakenOver).unwrap_or_default();
        member.assigned.retain(|partition| member.planned.target.contains(partition));
        member.planned.revoking.clear();
        (member.planned.epoch, member.planned.pattern) = (JOINING, None);
        member.planned.named_topics.clear();
        self.put(id, Member { client, ..member });

        let head = &mut self.group.head;
        if head.protocol != protocol || head.plan_epoch == 0 {
            // Members cannot have the epoch zero, so the group starts with an empty plan.
            (head.epoch, head.plan_epoch) = (head.epoch + 1, head.epoch + 1);
        }
        (head.protocol, head.phase) = (protocol, Phase::Empty);
        head.purpose = if protocol == Protocol::Share { "share" } else { "consumer" }.into();
        self.planning.outdated = true;
        Ok(())
    }

    fn depart(&mut self, who: &Identity) -> Result<Beat, Refusal> {
        if self.group.member(who)?.client.instance.is_some() && who.epoch == AWAY {
            self.planning.revoke_by.remove(&who.member);
            self.edit(&who.member, |Member { planned, .. }| {
                planned.epoch = AWAY;
                planned.revoking.clear();
            });
        } else {
            self.expel(&who.member);
        }
        Ok(Beat { epoch: who.epoch, assignment: None, in_flux: false })
    }

    fn check_epoch(
        &self,
        who: &Identity,
        owned: Option<&BTreeSet<PartitionId>>,
    ) -> Result<(), Refusal> {
        let Member { assigned, planned, .. } = self.group.member(who)?;
        let missed_an_answer = who.epoch == planned.previous_epoch
            && planned.epoch != AWAY
            && (self.group.head.protocol == Protocol::Share
                || owned.is_some_and(|owned| owned.is_subset(assigned)));
        if who.epoch == planned.epoch || missed_an_answer { Ok(()) } else { Err(Refusal::Fenced) }
    }

    /// Starts a new epoch if anything that a plan depends on has changed.
    fn review(&mut self) {
        if !std::mem::take(&mut self.planning.outdated) {
            return;
        }
        let votes =
            self.group.members.values().filter_map(|m| m.planned.assignor.as_deref()).counts();
        let favourite = votes.into_iter().max_by_key(|&(name, votes)| (votes, name));
        let assignor = favourite.map_or(DEFAULT_ASSIGNOR, |(name, _)| name).to_owned();
        let mut fingerprint = xxh3_64(assignor.as_bytes());
        for id in self.ids() {
            let topics = self.planning.topics_of(&self.group.members[&id]);
            let shapes = topics.iter().map(|name| self.planning.topics[name]);
            let wants = shapes.map(|topic| (topic.id, topic.partitions)).collect_vec();
            let wants = postcard::to_stdvec(&(lasting_name(&id, &self.group.members[&id]), wants));
            fingerprint ^= xxh3_64(&wants.expect("these are plain data"));
            if topics != self.group.members[&id].topics {
                self.edit(&id, |member| member.topics = topics);
            }
        }
        let head = &mut self.group.head;
        if head.fingerprint != fingerprint {
            (head.fingerprint, head.epoch) = (fingerprint, head.epoch + 1);
        }
        match head.protocol {
            Protocol::Share => head.plan_epoch = head.epoch,
            _ => head.assignor = assignor,
        }
    }

    /// Gives a member every partition of its topics. Returns whether that is a change.
    fn share_all(&mut self, id: &MemberId) -> bool {
        let (member, epoch) = (&self.group.members[id], self.group.head.epoch);
        let topics = member.topics.iter().filter_map(|name| self.planning.topics.get(name));
        let all: BTreeSet<_> = topics.flat_map(|topic| topic.partition_ids()).collect();
        let changed = all != member.assigned || member.planned.epoch == JOINING;
        if changed {
            self.edit(id, |Member { assigned, planned, .. }| {
                (*assigned, planned.previous_epoch, planned.epoch) = (all, planned.epoch, epoch);
            });
        }
        changed
    }

    /// Takes a member a step towards its target. Returns whether its assignment changed.
    fn reconcile(&mut self, id: &MemberId, owned: Option<&BTreeSet<PartitionId>>) -> bool {
        let (head, before) = (&self.group.head, &self.group.members[id]);
        if before.is_reconciled(head)
            || !(before.planned.revoking.is_empty()
                || owned.is_some_and(|owned| owned.is_disjoint(&before.planned.revoking)))
        {
            return false;
        }
        let mut member = before.clone();
        let Member { client, assigned, planned, .. } = &mut member;
        planned.revoking = assigned.extract_if(.., |id| !planned.target.contains(id)).collect();
        let revoke_by = (!planned.revoking.is_empty()).then(|| self.now + client.rebalance_timeout);
        if revoke_by.is_none() {
            let free =
                |id| !self.planning.held.contains(id) || before.planned.revoking.contains(id);
            assigned.extend(planned.target.iter().filter(|id| free(id)));
            if planned.epoch != head.plan_epoch {
                (planned.previous_epoch, planned.epoch) = (planned.epoch, head.plan_epoch);
            }
        }
        let changed = *assigned != before.assigned;
        self.put(id, member);
        self.planning.revoke_by.remove(id);
        if let Some(time) = revoke_by {
            self.planning.revoke_by.insert(id.clone(), time);
            self.wake_by(time);
        }
        changed
    }

    /// What an assignor should be asked, if the present plan is out of date.
    pub fn plan_wanted(&mut self) -> Option<PlanWanted> {
        // After a restart, it has seen no topics until the first heartbeat.
        if self.group.head.protocol != Protocol::Consumer || !self.planning.has_seen_topics {
            return None;
        }
        self.review();
        let (head, members) = (&self.group.head, &self.group.members);
        (head.plan_epoch < head.epoch && !members.is_empty()).then(|| PlanWanted {
            epoch: head.epoch,
            assignor: head.assignor.clone(),
            members: members
                .iter()
                .map(|(id, m)| (lasting_name(id, m).clone(), m.clone()))
                .collect(),
            topics: self.planning.topics.clone(),
        })
    }

    /// Takes up a plan even if the group has changed since it was asked for. Otherwise a group that
    /// changes faster than its assignor answers would never get one.
    pub fn adopt(
        &mut self,
        epoch: i32,
        mut targets: HashMap<Arc<str>, BTreeSet<PartitionId>>,
        fault: Option<String>,
    ) {
        if self.group.head.protocol != Protocol::Consumer || epoch <= self.group.head.plan_epoch {
            return;
        }
        (self.group.head.plan_epoch, self.group.head.assignor_fault) = (epoch, fault);
        for id in self.ids() {
            let target = targets.remove(lasting_name(&id, &self.group.members[&id]));
            self.edit(&id, |Member { assigned, planned, .. }| {
                planned.target = target.unwrap_or_default();
                if planned.epoch == AWAY {
                    assigned.retain(|partition| planned.target.contains(partition));
                }
            });
        }
    }
}
