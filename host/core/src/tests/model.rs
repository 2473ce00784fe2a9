//! Seeded random histories, checked against a model that keeps one plain record per message.
//!
//! Streams and pull consumers compete on one queue. They ack, nack, reject, release and let leases
//! expire; the journal applies their verdicts late, and crashes lose whatever it has not applied.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use super::rig::*;
use crate::*;

const MAX_ATTEMPTS: u32 = 3;
const BACKOFF: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Stage {
    #[default]
    Open,
    Acked,
    Dead,
}

#[derive(Clone, Debug, Default)]
struct Record {
    key: String,
    stage: Stage,
    attempts: u32,
    not_before: Timestamp,
}

type Model = BTreeMap<(u32, Offset), Record>;

/// A lease being worked on.
struct Work {
    lease: Lease,
    round: Round,
    stream: bool,
    left: VecDeque<Offset>,
    /// What the round has recorded but not reported.
    unreported: Vec<(Offset, Record)>,
}

struct World {
    rng: Rng,
    rig: Rig,
    order: Order,
    /// What would survive a crash, and what has been reported so far.
    durable: Model,
    reported: Model,
    /// For each command in the journal, the records that it changes.
    changes: VecDeque<Vec<((u32, Offset), Record)>>,
    work: Vec<Work>,
}

impl World {
    fn new(seed: u64) -> World {
        let order = [Order::Partition, Order::Key, Order::None][seed as usize % 3];
        let mut policy = Policy::new(order);
        policy.retry.max_attempts = Some(MAX_ATTEMPTS);
        policy.retry.backoff = BACKOFF;
        let mut rig = Rig::with_queue(2, policy);
        rig.commit(deploy(Source::Queue(SUBSCRIPTION.into()), policy)).unwrap();
        let (durable, reported, changes, work) = Default::default();
        World { rng: Rng::with_seed(seed), rig, order, durable, reported, changes, work }
    }

    fn step(&mut self) {
        match self.rng.u32(0..100) {
            0..15 => self.publish(),
            15..35 => drop(self.lease()),
            35..70 => self.work_on_one(),
            70..88 => self.apply_one(),
            88..96 => self.rig.pass(Duration::from_millis(self.rng.u64(0..150))),
            96..99 => self.abandon_one(),
            _ => {
                self.rig.crash();
                self.reported = self.durable.clone();
                self.changes.clear();
                self.work.clear();
            }
        }
        self.check_counts();
    }

    fn publish(&mut self) {
        let partition = self.rng.u32(0..2);
        let key = match self.rng.u32(0..10) {
            0 => String::new(),
            1..6 => self.rng.u32(0..3).to_string(),
            _ => self.rng.u32(0..200).to_string(),
        };
        let reply = self.rig.apply(self.rig.append(partition, &key));
        let Ok(Reply::Appended(offset)) = reply else { panic!("{reply:?}") };
        for model in [&mut self.durable, &mut self.reported] {
            model.insert((partition, offset), Record { key: key.clone(), ..Record::default() });
        }
    }

    fn lease(&mut self) -> bool {
        let stream = self.rng.bool();
        let consumer = if stream { self.rig.stream("a") } else { self.rig.puller("p") };
        let max = self.rng.u64(1..8);
        let Some(lease) = self.rig.lease(&consumer, max) else { return false };
        let round = self.rig.round(&lease);
        let left = offsets(&lease).into();
        let mut work = Work { lease, round, stream, left, unreported: Vec::new() };
        if !stream {
            // A pull consumer is handed all its messages at once.
            for offset in std::mem::take(&mut work.left) {
                if self.admit(&mut work, offset) {
                    work.left.push_back(offset);
                }
            }
            self.report(&mut work);
            self.rng.shuffle(work.left.make_contiguous());
        }
        assert!(work.left.len() as u64 <= max);
        self.work.push(work);
        true
    }

    /// Asks the round whether the message may be delivered, and if so checks that the model agrees.
    fn admit(&self, work: &mut Work, offset: Offset) -> bool {
        if !work.round.admit(self.rig.candidate(&work.lease, offset), self.rig.now, &NoExchange) {
            return false;
        }
        let partition = work.lease.partition.index;
        let record = &self.reported[&(partition, offset)];
        assert_eq!(record.stage, Stage::Open, "a settled message came back");
        assert!(record.not_before <= self.rig.now, "a retry came early");
        assert_eq!(work.lease.attempts(offset).count, record.attempts);
        let mut others = self.work.iter().filter(|other| other.lease.partition.index == partition);
        assert!(!others.any(|other| other.left.contains(&offset)), "two consumers hold {offset}");

        for (&(_, earlier), before) in self.reported.range((partition, 0)..(partition, offset)) {
            let just_now = work.unreported.iter().find(|(offset, _)| *offset == earlier);
            let open = just_now.map_or(before, |(_, record)| record).stage == Stage::Open;
            let ordered = match self.order {
                Order::Partition => true,
                Order::Key => !record.key.is_empty() && before.key == record.key,
                Order::None => false,
            };
            assert!(!(open && ordered), "{offset} passed {earlier}");
        }
        true
    }

    fn take_work(&mut self) -> Option<Work> {
        (!self.work.is_empty()).then(|| self.work.swap_remove(self.rng.usize(..self.work.len())))
    }

    fn work_on_one(&mut self) {
        let Some(mut work) = self.take_work() else { return };
        let Some(offset) = work.left.pop_front() else { return self.finish(work) };
        if !work.stream || self.admit(&mut work, offset) {
            let verdict = match self.rng.u32(0..10) {
                0..2 => nack(),
                2 => Verdict::Reject("no".into()),
                3 if !work.stream => fault(),
                _ => Verdict::Ack,
            };
            let mut record = self.reported[&(work.lease.partition.index, offset)].clone();
            record.attempts += 1;
            record.not_before = self.rig.now + BACKOFF;
            record.stage = match verdict {
                Verdict::Ack => Stage::Acked,
                Verdict::Reject(_) => Stage::Dead,
                _ if record.attempts == MAX_ATTEMPTS => Stage::Dead,
                _ => Stage::Open,
            };
            work.unreported.push((offset, record));
            self.rig.rule(&mut work.round, &work.lease, offset, verdict);
        }
        if !work.stream || self.rng.u32(0..4) == 0 {
            self.report(&mut work);
        }
        self.work.push(work);
    }

    fn report(&mut self, work: &mut Work) {
        self.rig.report(&mut work.round);
        let partition = work.lease.partition.index;
        let changed: Vec<_> = work.unreported.drain(..).map(|(o, r)| ((partition, o), r)).collect();
        self.reported.extend(changed.clone());
        self.rig.collect_proposals();
        if self.rig.journal.len() > self.changes.len() {
            self.changes.push_back(changed);
        }
    }

    fn finish(&mut self, mut work: Work) {
        self.report(&mut work);
        self.rig.dispatcher().release(work.lease.id, 0..Offset::MAX);
    }

    fn abandon_one(&mut self) {
        if let Some(work) = self.take_work() {
            self.finish(work);
        }
    }

    fn apply_one(&mut self) {
        if let Some(command) = self.rig.journal.pop_front() {
            self.rig.apply(command).unwrap();
            self.durable.extend(self.changes.pop_front().unwrap());
        }
    }

    fn check_counts(&mut self) {
        let count = |stage| self.durable.values().filter(|r| r.stage == stage).count() as u64;
        let expected = (count(Stage::Open), count(Stage::Acked), count(Stage::Dead));
        let c = self.rig.counts();
        assert_eq!((c.ready + c.unacknowledged + c.delayed, c.acked, c.dead), expected);

        let now = self.rig.now;
        let early = |r: &&Record| r.stage == Stage::Open && r.not_before > now;
        assert!(c.delayed >= self.durable.values().filter(early).count() as u64);

        for index in 0..2 {
            let records = || self.durable.range((index, 0)..(index + 1, 0));
            let first_open = records().find(|(_, r)| r.stage == Stage::Open).map(|(at, _)| at.1);
            let partition = &self.rig.engine.state().partitions[&self.rig.partition(index)];
            let needed = partition.first_needed(self.rig.engine.tables()).unwrap();
            assert_eq!(needed, first_open.unwrap_or(records().count() as u64));
        }
    }

    /// Runs everything that can run without time passing.
    fn run_dry(&mut self) {
        loop {
            while !self.work.is_empty() {
                self.work_on_one();
            }
            while !self.rig.journal.is_empty() {
                self.apply_one();
            }
            if !self.lease() {
                return;
            }
        }
    }

    /// Whatever is still open must be waiting for its retry, or for an earlier message.
    fn check_nothing_is_held_needlessly(&self) {
        let open: Vec<_> = self.durable.iter().filter(|(_, r)| r.stage == Stage::Open).collect();
        for (at, &(&(partition, offset), record)) in open.iter().enumerate() {
            let behind =
                open[..at].iter().filter(|(id, _)| id.0 == partition).any(|(_, earlier)| {
                    let same_key = !record.key.is_empty() && earlier.key == record.key;
                    self.order == Order::Partition || (self.order == Order::Key && same_key)
                });
            let delayed = record.attempts > 0 && record.not_before + 2 * BACKOFF > self.rig.now;
            assert!(behind || delayed, "{offset} of partition {partition} is stuck");
        }
    }
}

/// Names the seed if its history panics.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed with seed {}", self.0);
        }
    }
}

#[test]
fn random_histories_agree_with_the_model() {
    for seed in (0..240).map(Seed) {
        let mut world = World::new(seed.0);
        for _ in 0..600 {
            world.step();
        }
        while world.durable.values().any(|record| record.stage == Stage::Open) {
            world.run_dry();
            world.check_nothing_is_held_needlessly();
            world.check_counts();
            world.rig.pass(BACKOFF);
        }
        let dead = world.rig.subscription().dead;
        let letters = world.rig.logs.get(&dead).map_or(0, Vec::len);
        assert_eq!(letters as u64, world.rig.counts().dead);
        let rows = world.rig.engine.tables().0.len();
        assert!(rows <= 2, "only the code and one range of dead letters remain, not {rows} rows");
    }
}
