//! An engine with a pretend journal and pretend logs.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use crate::*;

#[derive(Clone, Default)]
pub struct MemoryTables(pub BTreeMap<Key, Bytes>);

impl Tables for MemoryTables {
    fn get(&self, key: Key) -> Result<Option<Bytes>> {
        Ok(self.0.get(&key).cloned())
    }

    fn scan(&self, keys: Range<Key>) -> Rows<'_> {
        Box::new(self.0.range(keys).map(|(key, value)| Ok((*key, value.clone()))))
    }

    fn put(&mut self, key: Key, value: Bytes) {
        self.0.insert(key, value);
    }

    fn remove(&mut self, key: Key) {
        self.0.remove(&key);
    }

    fn discard(&mut self, table: u64) {
        self.0.retain(|key, _| key.table != table);
    }
}

pub struct NoExchange;

impl Copier for NoExchange {
    fn dead_letter(&self, _: Death<'_>) -> Batch {
        Batch { count: 1, expiring: false, bytes: "letter".into() }
    }

    fn reroute(&self, _: amqp::Cause) -> Vec<(PartitionId, Batch)> {
        Vec::new()
    }
}

pub const TOPIC: &str = "t";
pub const SUBSCRIPTION: &str = "s";

pub struct Rig {
    pub engine: Engine<MemoryTables>,
    pub now: Timestamp,
    /// Proposed, but not yet applied.
    pub journal: VecDeque<Command>,
    /// Each message's append time and bytes, which are its key.
    pub logs: BTreeMap<PartitionId, Vec<(Timestamp, Bytes)>>,
}

pub fn nack() -> Verdict {
    Verdict::Nack { reason: "later".into(), after: None }
}

pub fn fault() -> Verdict {
    Verdict::Fault("trap".into())
}

pub fn deploy(source: Source, policy: Policy) -> Command {
    let plugin = Plugin { name: "p.wasm".into(), hash: "00".into() };
    let name = if matches!(source, Source::Queue(_)) { "h" } else { SUBSCRIPTION }.into();
    let deployment = Box::new(Deployment { policy, ..Deployment::new(plugin, source) });
    Command::Deploy { name, deployment, code: Bytes::new(), start: Start::Earliest }
}

pub fn on_topic() -> Source {
    Source::Topics(vec![TopicStreams { topic: TOPIC.into(), streams: None }])
}

impl Rig {
    pub fn with_topic(partitions: u32) -> Rig {
        let now = Timestamp(1_000_000);
        let engine = Engine::new(State::default(), MemoryTables::default(), now);
        let mut rig = Rig { engine, now, journal: VecDeque::new(), logs: BTreeMap::new() };
        let settings = TopicSettings::default();
        rig.commit(Command::CreateTopic { name: TOPIC.into(), partitions, settings }).unwrap();
        rig
    }

    pub fn with_queue(partitions: u32, policy: Policy) -> Rig {
        let mut rig = Rig::with_topic(partitions);
        let (name, topics) = (SUBSCRIPTION.into(), vec![TOPIC.into()]);
        rig.commit(Command::CreateQueue { name, topics, policy, start: Start::Earliest }).unwrap();
        rig
    }

    /// A handler on a topic of one partition, which the stream "a" owns.
    pub fn with_handler(policy: Policy) -> Rig {
        let mut rig = Rig::with_topic(1);
        rig.commit(deploy(on_topic(), policy)).unwrap();
        rig.assign("a");
        rig
    }

    pub fn assign(&mut self, owner: &str) {
        let owners = vec![(self.partition(0), owner.into())];
        self.commit(Command::Assign { subscription: self.subscription().id, owners }).unwrap();
    }

    pub fn subscription(&self) -> &Subscription {
        self.engine.state().catalog.subscription(&SUBSCRIPTION.into()).unwrap()
    }

    pub fn partition(&self, index: u32) -> PartitionId {
        self.engine.state().catalog.topic(&TOPIC.into()).unwrap().partition(index).unwrap()
    }

    pub fn dispatcher(&mut self) -> Dispatcher<'_> {
        self.engine.dispatcher(self.subscription().id).unwrap()
    }

    pub fn counts(&mut self) -> Counts {
        let now = self.now;
        self.dispatcher().counts(now).unwrap()
    }

    pub fn puller(&self, name: &str) -> Consumer {
        Consumer::named(name, self.subscription().id)
    }

    pub fn stream(&self, name: &str) -> Consumer {
        let handler = self.engine.state().catalog.handlers.iter().next().unwrap();
        Consumer { handler: Some((handler.id, handler.version)), ..self.puller(name) }
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
    }

    pub fn collect_proposals(&mut self) {
        self.journal.extend(self.engine.take_outbox().proposals);
    }

    pub fn apply(&mut self, command: Command) -> Result<Reply> {
        let mut effects = Effects::default();
        let index = self.engine.state().applied + 1;
        let reply = self.engine.apply(index, self.now, command, &mut effects);
        for change in effects.logs {
            if let LogChange::Append { partition, offset, time, batch, .. } = change {
                let log = self.logs.entry(partition).or_default();
                assert_eq!(offset, log.len() as u64);
                log.push((time, batch.bytes));
            }
        }
        self.engine.enforce_limits().unwrap();
        self.collect_proposals();
        reply
    }

    /// Applies everything proposed so far.
    pub fn sync(&mut self) {
        self.collect_proposals();
        while let Some(command) = self.journal.pop_front() {
            self.apply(command).unwrap();
        }
    }

    pub fn commit(&mut self, command: Command) -> Result<Reply> {
        self.sync();
        let reply = self.apply(command);
        self.sync();
        reply
    }

    /// An empty key stands for none.
    pub fn append(&self, partition: u32, key: &str) -> Command {
        let batch =
            Batch { count: 1, expiring: false, bytes: Bytes::copy_from_slice(key.as_bytes()) };
        Command::Append { partition: self.partition(partition), batch }
    }

    pub fn publish(&mut self, count: usize) {
        for _ in 0..count {
            self.commit(self.append(0, "")).unwrap();
        }
    }

    /// Loses the leases and whatever was not applied, and reloads the state from its stored form.
    pub fn crash(&mut self) {
        let state = postcard::to_stdvec(self.engine.state()).unwrap();
        let state = postcard::from_bytes(&state).unwrap();
        self.pass(Duration::from_millis(1));
        self.engine = Engine::new(state, self.engine.tables().clone(), self.now);
        self.journal.clear();
    }

    pub fn lease(&mut self, consumer: &Consumer, max: u64) -> Option<Lease> {
        let now = self.now;
        match self.dispatcher().lease(consumer, max, None, now).unwrap() {
            Offer::Lease(lease) => Some(*lease),
            Offer::Nothing(_) => None,
        }
    }

    pub fn round(&mut self, lease: &Lease) -> Round {
        let log = self.logs[&lease.partition].clone();
        let keys = offsets(lease).into_iter().map(|offset| &log[offset as usize].1[..]);
        let held = match lease.may_meet_held_keys() {
            true => self.dispatcher().held_keys(lease, keys).unwrap(),
            false => HashSet::new(),
        };
        Round::new(lease.clone(), held)
    }

    pub fn candidate(&self, lease: &Lease, offset: Offset) -> Candidate<'_> {
        let (appended, key) = &self.logs[&lease.partition][offset as usize];
        Candidate {
            offset,
            key: (!key.is_empty()).then_some(key),
            appended: *appended,
            expiration: None,
        }
    }

    pub fn rule(&self, round: &mut Round, lease: &Lease, offset: Offset, verdict: Verdict) {
        round.rule(self.candidate(lease, offset), verdict, self.now, &NoExchange);
    }

    pub fn report(&mut self, round: &mut Round) -> Vec<Range<Offset>> {
        let now = self.now;
        self.dispatcher().settle(round.take_report(), now).unwrap()
    }

    /// Runs a stream until it has nothing to do now. Returns the offsets that it was called with.
    pub fn run(&mut self, mut handle: impl FnMut(Offset) -> Verdict) -> Vec<Offset> {
        let mut calls = Vec::new();
        while let Some(lease) = self.lease(&self.stream("a"), 100) {
            let mut round = self.round(&lease);
            for offset in offsets(&lease) {
                if round.admit(self.candidate(&lease, offset), self.now, &NoExchange) {
                    calls.push(offset);
                    self.rule(&mut round, &lease, offset, handle(offset));
                }
            }
            self.report(&mut round);
            self.dispatcher().release(lease.id, 0..Offset::MAX);
            self.sync();
        }
        self.sync();
        calls
    }

    /// Like `run`, once a second for a while.
    pub fn run_for(&mut self, seconds: u32, handle: impl Fn(Offset) -> Verdict) -> Vec<Offset> {
        let mut calls = Vec::new();
        for _ in 0..seconds {
            calls.extend(self.run(&handle));
            self.pass(Duration::from_secs(1));
        }
        calls
    }

    pub fn is_suspended(&mut self) -> bool {
        let (handler, _) = self.stream("a").handler.unwrap();
        self.dispatcher().suspension(handler).is_some()
    }
}

pub fn offsets(lease: &Lease) -> Vec<Offset> {
    lease.offsets.iter().cloned().flatten().collect()
}
