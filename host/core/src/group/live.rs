//! A group as the leader runs it: requests and time go in; answers, and a change to journal, come
//! out. This has what all protocols share, which is the members and their time-outs.

use std::collections::{BTreeMap, BTreeSet};

use super::assigned::Planning;
use super::classic::Rebalance;
use super::{
    Beat, Change, Group, Head, Heartbeat, Identity, Join, Joined, Member, MemberId, Protocol,
    Refusal, Sync, Synced,
};
use crate::Timestamp;

pub enum Request {
    Join(Box<Join>),
    Sync(Sync),
    /// The classic protocol's heartbeat.
    Ping(Identity),
    Leave(Identity),
    Heartbeat(Box<Heartbeat>),
}

#[derive(Debug)]
pub enum Answer {
    Done,
    Joined(Joined),
    Synced(Synced),
    Beat(Beat),
}

type Answers<R> = Vec<(R, Result<Answer, Refusal>)>;

/// `R` is whatever the caller needs to send an answer.
pub struct Live<R> {
    /// Without its offsets.
    pub(super) group: Group,
    pub(super) now: Timestamp,
    pub(super) rebalance: Rebalance<R>,
    pub(super) planning: Planning,
    /// When each member's session ends, unless it is heard from or is waiting for an answer.
    sessions: BTreeMap<MemberId, Timestamp>,
    /// Nothing is due before this.
    due: Option<Timestamp>,
    journaled: Head,
    changed: BTreeSet<MemberId>,
    answers: Answers<R>,
}

impl<R> Live<R> {
    /// Every time-out starts afresh.
    pub fn resume(group: Option<&Group>, now: Timestamp) -> Live<R> {
        let (head, members) =
            group.map(|g| (g.head.clone(), g.members.clone())).unwrap_or_default();
        let mut live = Live {
            journaled: head.clone(),
            planning: Planning::resume(&members, now),
            group: Group { head, members, ..Group::default() },
            now,
            rebalance: Rebalance::default(),
            sessions: BTreeMap::new(),
            due: Some(now),
            changed: BTreeSet::new(),
            answers: Vec::new(),
        };
        live.ids().iter().for_each(|id| live.heard_from(id));
        live.restart_phase_timer();
        live
    }

    pub fn handle(&mut self, request: Request, reply: R, now: Timestamp) {
        self.now = now;
        let answer = match request {
            Request::Join(join) => return self.join(*join, reply),
            Request::Sync(sync) => return self.sync(sync, reply),
            Request::Ping(who) => self.ping(&who).map(|()| Answer::Done),
            Request::Leave(who) => self.leave(&who).map(|()| Answer::Done),
            Request::Heartbeat(heartbeat) => self.heartbeat(*heartbeat).map(Answer::Beat),
        };
        self.answer(reply, answer);
    }

    /// Does whatever has come due, and returns when to call this again.
    pub fn tick(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.now = now;
        if self.due.take_if(|due| *due <= now).is_some() {
            let timed = self.sessions.iter().filter(|(id, _)| !self.rebalance.is_waiting(id));
            let timed = timed.chain(&self.planning.revoke_by).map(|(id, time)| (id.clone(), *time));
            for (id, time) in timed.collect::<Vec<_>>() {
                if time <= now { self.expel(&id) } else { self.wake_by(time) }
            }
            self.advance_rebalance();
        }
        self.due
    }

    /// Whether there is nothing to run until the next request.
    pub fn is_idle(&self) -> bool {
        self.group.members.is_empty() && !self.rebalance.expects_anyone()
    }

    /// The change has to be durable before the answers are sent.
    pub fn take_output(&mut self) -> (Option<Change>, Answers<R>) {
        let Group { head, members, .. } = &self.group;
        let changed = std::mem::take(&mut self.changed).into_iter();
        let members: Vec<_> = changed.map(|id| (id.clone(), members.get(&id).cloned())).collect();
        let change = (!members.is_empty() || *head != self.journaled).then(|| {
            self.journaled = head.clone();
            Change { head: head.clone(), members }
        });
        (change, std::mem::take(&mut self.answers))
    }

    pub(super) fn answer(&mut self, reply: R, answer: Result<Answer, Refusal>) {
        self.answers.push((reply, answer));
    }

    pub(super) fn wake_by(&mut self, time: Timestamp) {
        self.due = Timestamp::soonest(self.due, Some(time));
    }

    pub(super) fn ids(&self) -> Vec<MemberId> {
        self.group.members.keys().cloned().collect()
    }

    pub(super) fn heard_from(&mut self, id: &MemberId) {
        let end = self.now + self.group.members[id].client.session_timeout;
        self.sessions.insert(id.clone(), end);
        self.wake_by(end);
    }

    /// A group with no members takes up the protocol of the next, unless it is a share group.
    pub(super) fn check_protocol(&self, wanted: Protocol) -> Result<(), Refusal> {
        let has = self.group.head.protocol;
        let free = self.group.members.is_empty() && ![has, wanted].contains(&Protocol::Share);
        if has == wanted || free { Ok(()) } else { Err(Refusal::OtherProtocol(has)) }
    }

    /// The one way to add or change a member.
    pub(super) fn put(&mut self, id: &MemberId, member: Member) {
        let before = self.group.members.get(id);
        if before != Some(&member) {
            self.planning.replace(before, Some(&member));
            self.group.members.insert(id.clone(), member);
            self.changed.insert(id.clone());
        }
    }

    pub(super) fn edit(&mut self, id: &MemberId, edit: impl FnOnce(&mut Member)) {
        let mut member = self.group.members[id].clone();
        edit(&mut member);
        self.put(id, member);
    }

    /// Takes a member out, and tells it why if it is waiting. The others are not told.
    pub(super) fn take(&mut self, id: &MemberId, why: Refusal) -> Option<Member> {
        let member = self.group.members.remove(id)?;
        self.planning.replace(Some(&member), None);
        self.planning.revoke_by.remove(id);
        self.sessions.remove(id);
        self.changed.insert(id.clone());
        self.stop_waiting(id, why);
        Some(member)
    }

    /// Takes a member out, and has the others share its partitions.
    pub(super) fn expel(&mut self, id: &MemberId) {
        if self.take(id, Refusal::UnknownMember).is_some() {
            match self.group.head.protocol {
                Protocol::Classic => self.begin_rebalance(),
                // Even if it is back before the next look, it has lost its target.
                Protocol::Consumer | Protocol::Share => {
                    (self.planning.outdated, self.group.head.fingerprint) = (true, 0);
                }
            }
        }
    }

    /// An operator may name a static member by its instance alone.
    fn leave(&mut self, who: &Identity) -> Result<(), Refusal> {
        let id = match &who.instance {
            Some(instance) if who.member.is_empty() => self.group.with_instance(instance),
            _ => self.group.member(who).map(|_| Some(&who.member))?,
        };
        self.expel(&id.ok_or(Refusal::UnknownMember)?.clone());
        Ok(())
    }
}
