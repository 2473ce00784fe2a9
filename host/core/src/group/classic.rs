//! The classic protocol. In a rebalance all members join, their leader makes a plan, and each is
//! handed its part. The broker does not need to understand what it passes on.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use itertools::Itertools;

use super::{
    Answer, ClassicTerms, Client, Identity, Live, Member, MemberId, Phase, Protocol, Refusal,
};
use crate::{PartitionId, Timestamp};

/// After a newcomer, a rebalance waits this long for more, so that a burst of them causes only one.
const BURST: Duration = Duration::from_millis(100);

pub struct Join {
    /// Empty for a newcomer.
    pub member: MemberId,
    /// The id that a newcomer gets.
    pub new_id: MemberId,
    /// A newcomer is first told its id, so that one whose answer is lost leaves no ghost behind.
    pub takes_invitation: bool,
    /// As a leader, it can be told that the plan stands.
    pub can_skip_plan: bool,
    pub purpose: String,
    pub client: Client,
    pub topics: BTreeSet<Arc<str>>,
    pub offers: Vec<(String, Bytes)>,
}

#[derive(Debug)]
pub struct Joined {
    pub member: MemberId,
    pub generation: i32,
    pub purpose: String,
    pub assignor: String,
    pub leader: MemberId,
    pub skip_plan: bool,
    /// For the leader: each member, its instance, and what it offered for the assignor.
    pub members: Vec<(MemberId, Option<Arc<str>>, Bytes)>,
}

pub struct Sync {
    pub who: Identity,
    /// Only the leader's counts.
    pub plan: BTreeMap<MemberId, Share>,
}

/// One member's part of a leader's plan, and the partitions in it if it can be understood.
#[derive(Default)]
pub struct Share {
    pub assignment: Bytes,
    pub partitions: BTreeSet<PartitionId>,
}

#[derive(Debug)]
pub struct Synced {
    pub purpose: String,
    pub assignor: String,
    pub assignment: Bytes,
}

pub(super) struct Rebalance<R> {
    /// Those that have joined while it is prepared, or asked for their part while it is completed.
    waiting: BTreeMap<MemberId, R>,
    /// Ids that newcomers were told, and until when they hold.
    invited: BTreeMap<MemberId, Timestamp>,
    /// When the present phase gives up on those that are not waiting.
    deadline: Timestamp,
    not_before: Timestamp,
}

impl<R> Default for Rebalance<R> {
    fn default() -> Self {
        let (waiting, invited, deadline, not_before) = Default::default();
        Rebalance { waiting, invited, deadline, not_before }
    }
}

impl<R> Rebalance<R> {
    pub fn is_waiting(&self, id: &MemberId) -> bool {
        self.waiting.contains_key(id)
    }

    pub fn expects_anyone(&self) -> bool {
        !self.invited.is_empty()
    }
}

impl ClassicTerms {
    pub fn offer(&self, assignor: &str) -> Option<&Bytes> {
        self.offers.iter().find(|(name, _)| name == assignor).map(|(_, offer)| offer)
    }
}

impl<R> Live<R> {
    pub(super) fn join(&mut self, join: Join, reply: R) {
        let can_skip_plan = join.can_skip_plan;
        match self.enrol(join) {
            Err(refusal) => self.answer(reply, Err(refusal)),
            Ok((id, Some(mut joined))) => {
                // A leader that is back from a restart must not plan anew. If it cannot be told so,
                // it is told that another leads.
                if self.group.head.phase == Phase::Stable && joined.leader == id {
                    joined.skip_plan = can_skip_plan;
                    if !can_skip_plan {
                        (joined.leader, joined.members) = (format!("{id}~").into(), Vec::new());
                    }
                }
                self.answer(reply, Ok(Answer::Joined(joined)));
            }
            Ok((id, None)) => {
                self.begin_rebalance();
                self.wait(&id, reply);
            }
        }
    }

    /// Adds or updates a member. Returns its id, and its answer if no rebalance is needed.
    fn enrol(&mut self, join: Join) -> Result<(MemberId, Option<Joined>), Refusal> {
        let earlier = self.identify(&join)?;
        let Join { member, new_id, purpose, client, topics, offers, .. } = join;
        let id = if member.is_empty() { new_id } else { member };
        let restarted = earlier.as_ref().is_some_and(|earlier| *earlier != id);
        let before = match &earlier {
            Some(earlier) if restarted => self.take(earlier, Refusal::InstanceTakenOver),
            _ => self.group.members.get(&id).cloned(),
        };

        let head = &mut self.group.head;
        (head.protocol, head.purpose) = (Protocol::Classic, purpose);
        if earlier.is_some_and(|earlier| earlier == head.leader) {
            head.leader = id.clone();
        }
        let terms = ClassicTerms { offers, assignment: Bytes::new() };
        let undisturbed = before.as_ref().is_some_and(|before| match head.phase {
            Phase::Stable if restarted => {
                before.topics == topics && terms.offer(&head.assignor).is_some()
            }
            // A leader joins again when it has seen partitions come or go.
            Phase::Stable => before.classic.offers == terms.offers && head.leader != id,
            Phase::CompletingRebalance => before.classic.offers == terms.offers && !restarted,
            _ => false,
        });
        if before.is_none() {
            self.rebalance.not_before = self.now + BURST;
        }
        let Member { assigned, classic, .. } = before.unwrap_or_default();
        let classic = ClassicTerms { assignment: classic.assignment, ..terms };
        self.put(&id, Member { client, topics, assigned, classic, ..Member::default() });
        self.heard_from(&id);
        Ok((id.clone(), undisturbed.then(|| self.joined(&id))))
    }

    /// Checks that it may join. Returns the id that it has in the group so far, if it has one.
    fn identify(&mut self, join: &Join) -> Result<Option<MemberId>, Refusal> {
        self.check_protocol(Protocol::Classic)?;
        let (member, instance) = (join.member.clone(), join.client.instance.clone());
        let earlier = match &instance {
            Some(instance) if member.is_empty() => self.group.with_instance(instance).cloned(),
            None if member.is_empty() || self.rebalance.invited.remove(&member).is_some() => None,
            _ => {
                self.group.member(&Identity { member: member.clone(), instance, epoch: 0 })?;
                Some(member)
            }
        };
        let others = || self.group.members.iter().filter(|(id, _)| Some(*id) != earlier.as_ref());
        let known_to_all = |name| others().all(|(_, other)| other.classic.offer(name).is_some());
        let same_purpose = join.purpose == self.group.head.purpose || others().next().is_none();
        if !same_purpose || !join.offers.iter().any(|(name, _)| known_to_all(name)) {
            return Err(Refusal::NothingInCommon);
        }
        if join.member.is_empty() && join.client.instance.is_none() && join.takes_invitation {
            let until = self.now + join.client.session_timeout;
            self.rebalance.invited.insert(join.new_id.clone(), until);
            self.wake_by(until);
            return Err(Refusal::JoinAs(join.new_id.clone()));
        }
        Ok(earlier)
    }

    fn wait(&mut self, id: &MemberId, reply: R) {
        self.stop_waiting(id, Refusal::Rebalancing);
        self.rebalance.waiting.insert(id.clone(), reply);
        if self.rebalance.waiting.len() == self.group.members.len() {
            self.wake_by(self.now);
        }
    }

    pub(super) fn stop_waiting(&mut self, id: &MemberId, why: Refusal) {
        if let Some(reply) = self.rebalance.waiting.remove(id) {
            self.answer(reply, Err(why));
        }
    }

    /// Answers all that are waiting, whose sessions then run again.
    fn answer_all(&mut self, answer: impl Fn(&Self, &MemberId) -> Result<Answer, Refusal>) {
        for (id, reply) in std::mem::take(&mut self.rebalance.waiting) {
            self.heard_from(&id);
            self.answer(reply, answer(self, &id));
        }
    }

    pub(super) fn begin_rebalance(&mut self) {
        if self.group.head.phase != Phase::PreparingRebalance {
            self.answer_all(|_, _| Err(Refusal::Rebalancing));
            self.group.head.phase = Phase::PreparingRebalance;
            self.restart_phase_timer();
        }
        self.wake_by(self.now);
    }

    pub(super) fn restart_phase_timer(&mut self) {
        let timeouts = self.group.members.values().map(|member| member.client.rebalance_timeout);
        self.rebalance.deadline = self.now + timeouts.max().unwrap_or_default().max(BURST);
        self.wake_by(self.rebalance.deadline);
    }

    /// Ends the present phase, if all have done their part or its time is up.
    pub(super) fn advance_rebalance(&mut self) {
        let (now, phase) = (self.now, self.group.head.phase);
        self.rebalance.invited.retain(|_, until| *until > now);
        self.rebalance.invited.values().min().copied().inspect(|&until| self.wake_by(until));
        if !matches!(phase, Phase::PreparingRebalance | Phase::CompletingRebalance) {
            return;
        }
        let Rebalance { deadline, not_before, .. } = self.rebalance;
        let late = self.ids().into_iter().filter(|id| !self.rebalance.is_waiting(id)).collect_vec();
        if now < deadline && (!late.is_empty() || phase == Phase::CompletingRebalance) {
            return self.wake_by(deadline);
        }
        if phase == Phase::CompletingRebalance {
            return late.iter().for_each(|id| self.expel(id));
        }
        if now < not_before.min(deadline) && !self.group.members.is_empty() {
            return self.wake_by(not_before.min(deadline));
        }
        // A static member keeps its place until its session ends.
        for id in late {
            if self.group.members[&id].client.instance.is_none() {
                self.take(&id, Refusal::UnknownMember);
            }
        }
        self.next_generation();
    }

    fn next_generation(&mut self) {
        let assignor = self.elect_assignor();
        let head = &mut self.group.head;
        match self.rebalance.waiting.keys().next() {
            Some(first) => {
                if !self.rebalance.is_waiting(&head.leader) {
                    head.leader = first.clone();
                }
                (head.phase, head.epoch) = (Phase::CompletingRebalance, head.epoch + 1);
                head.assignor = assignor;
                self.answer_all(|live, id| Ok(Answer::Joined(live.joined(id))));
            }
            None if self.group.members.is_empty() => {
                (head.phase, head.epoch, head.assignor) = (Phase::Empty, head.epoch + 1, assignor);
            }
            None => {}
        }
        self.restart_phase_timer();
    }

    /// Each member votes for its favourite among the assignors that all know.
    fn elect_assignor(&self) -> String {
        let terms = || self.group.members.values().map(|member| &member.classic);
        let candidates = terms().take(1).flat_map(|first| &first.offers).map(|(name, _)| name);
        let common =
            candidates.filter(|name| terms().all(|t| t.offer(name).is_some())).collect_vec();
        let vote = |t: &ClassicTerms| {
            t.offers.iter().find_map(|(name, _)| common.iter().position(|c| *c == name))
        };
        let winner =
            terms().filter_map(vote).counts().into_iter().max_by_key(|&(at, n)| (n, Reverse(at)));
        winner.map(|(at, _)| common[at].clone()).unwrap_or_default()
    }

    fn joined(&self, id: &MemberId) -> Joined {
        let head = &self.group.head;
        let members = self.group.members.iter().take_while(|_| *id == head.leader);
        let members = members.map(|(id, Member { client, classic, .. })| {
            let offer = classic.offer(&head.assignor).cloned().unwrap_or_default();
            (id.clone(), client.instance.clone(), offer)
        });
        Joined {
            member: id.clone(),
            generation: head.epoch,
            purpose: head.purpose.clone(),
            assignor: head.assignor.clone(),
            leader: head.leader.clone(),
            skip_plan: false,
            members: members.collect(),
        }
    }

    pub(super) fn sync(&mut self, Sync { who, mut plan }: Sync, reply: R) {
        if let Err(refusal) = self.ping(&who) {
            return self.answer(reply, Err(refusal));
        }
        self.wait(&who.member, reply);
        let head = &mut self.group.head;
        if head.phase == Phase::CompletingRebalance && who.member == head.leader {
            (head.phase, head.plan_epoch) = (Phase::Stable, head.epoch);
            for id in self.ids() {
                let Share { assignment, partitions } = plan.remove(&id).unwrap_or_default();
                self.edit(&id, |m| (m.classic.assignment, m.assigned) = (assignment, partitions));
            }
        }
        if self.group.head.phase == Phase::Stable {
            self.answer_all(|Live { group, .. }, id| {
                Ok(Answer::Synced(Synced {
                    purpose: group.head.purpose.clone(),
                    assignor: group.head.assignor.clone(),
                    assignment: group.members[id].classic.assignment.clone(),
                }))
            });
        }
    }

    pub(super) fn ping(&mut self, who: &Identity) -> Result<(), Refusal> {
        self.check_protocol(Protocol::Classic).or(Err(Refusal::UnknownMember))?;
        self.group.member(who)?;
        if who.epoch != self.group.head.epoch {
            return Err(Refusal::OldGeneration);
        }
        self.heard_from(&who.member);
        match self.group.head.phase {
            Phase::PreparingRebalance => Err(Refusal::Rebalancing),
            _ => Ok(()),
        }
    }
}
