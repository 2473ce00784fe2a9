//! Kafka's groups, with time and the assignor under the test's control.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::rig::Rig;
use crate::group::*;
use crate::{Command, Error, PartitionId, Timestamp, TopicId};

const SECOND: Duration = Duration::from_secs(1);
const PARTITIONS: u32 = 12;

/// A live group, and what it has journaled.
struct Bench {
    live: Live<&'static str>,
    journaled: Group,
    topics: Arc<Topics>,
    now: Timestamp,
}

type Answers = BTreeMap<&'static str, Result<Answer, Refusal>>;

fn client(instance: Option<&str>) -> Client {
    let (session_timeout, rebalance_timeout) = (10 * SECOND, 60 * SECOND);
    Client {
        instance: instance.map(Into::into),
        session_timeout,
        rebalance_timeout,
        ..Client::default()
    }
}

fn who(member: &str, epoch: i32) -> Identity {
    Identity { member: member.into(), instance: None, epoch }
}

/// Gives the partitions out in turn, starting with the member at `shift`.
fn deal(wanted: &PlanWanted, shift: usize) -> HashMap<Arc<str>, BTreeSet<PartitionId>> {
    let mut targets = HashMap::<_, BTreeSet<_>>::new();
    for (id, member) in
        wanted.topics["t"].partition_ids().zip(wanted.members.keys().cycle().skip(shift))
    {
        targets.entry(member.clone()).or_default().insert(id);
    }
    targets
}

impl Bench {
    fn new() -> Bench {
        let topic = TopicShape { id: TopicId(1), partitions: PARTITIONS, internal: false };
        let (now, topics) = (Timestamp(1), Arc::new([("t".into(), topic)].into()));
        Bench { live: Live::resume(None, now), journaled: Group::default(), topics, now }
    }

    fn pass(&mut self, time: Duration) -> Answers {
        self.now = self.now + time;
        assert!(self.live.tick(self.now).is_none_or(|due| due >= self.now));
        self.live.tick(self.now);
        let (change, answers) = self.live.take_output();
        change.into_iter().for_each(|change| self.journaled.apply(change));
        answers.into_iter().collect()
    }

    fn ask(&mut self, name: &'static str, request: Request) -> Answers {
        self.live.see(self.topics.clone());
        self.live.handle(request, name, self.now);
        self.pass(Duration::ZERO)
    }

    fn restart(&mut self) {
        self.live = Live::resume(Some(&self.journaled), self.now);
    }

    fn join(&mut self, name: &'static str, instance: Option<&str>) -> Answers {
        let join = Join {
            member: if self.journaled.members.contains_key(name) { name } else { "" }.into(),
            new_id: name.into(),
            takes_invitation: false,
            can_skip_plan: true,
            purpose: "consumer".into(),
            client: client(instance),
            topics: BTreeSet::new(),
            offers: vec![("range".into(), "".into())],
        };
        self.ask(name, Request::Join(join.into()))
    }

    fn ping(&mut self, name: &'static str) -> Result<Answer, Refusal> {
        self.ask(name, Request::Ping(who(name, self.journaled.head.epoch))).remove(name).unwrap()
    }

    fn sync(&mut self, name: &'static str) -> Answers {
        self.ask(
            name,
            Request::Sync(Sync {
                who: who(name, self.journaled.head.epoch),
                plan: BTreeMap::new(),
            }),
        )
    }

    fn beat(
        &mut self,
        name: &'static str,
        epoch: i32,
        owned: &BTreeSet<PartitionId>,
    ) -> Result<Beat, Refusal> {
        let heartbeat = Heartbeat {
            protocol: Protocol::Consumer,
            who: who(name, epoch),
            client: client(None),
            topics: Some(["t".into()].into()),
            pattern: None,
            assignor: None,
            owned: Some(owned.clone()),
        };
        match self.ask(name, Request::Heartbeat(heartbeat.into())).remove(name).unwrap()? {
            Answer::Beat(beat) => Ok(beat),
            other => panic!("{other:?}"),
        }
    }

    fn members(&self) -> Vec<&str> {
        self.journaled.members.keys().map(|id| &**id).collect()
    }
}

#[test]
fn a_burst_of_joins_causes_one_rebalance() {
    let mut bench = Bench::new();
    for name in ["a", "b", "c"] {
        assert!(bench.join(name, None).is_empty() && bench.pass(SECOND / 20).is_empty());
    }
    assert_eq!((bench.pass(SECOND).len(), bench.journaled.head.epoch), (3, 1));
}

#[test]
fn a_rebalance_drops_a_member_that_will_not_join_but_keeps_a_static_ones_place() {
    let mut bench = Bench::new();
    bench.join("a", None);
    bench.join("b", Some("static"));
    bench.pass(SECOND);
    bench.sync("a");
    bench.join("c", None);
    for _ in 0..11 {
        assert!(bench.pass(5 * SECOND).is_empty());
        assert!(
            ["a", "b"].iter().all(|name| matches!(bench.ping(name), Err(Refusal::Rebalancing)))
        );
    }
    let Some(Ok(Answer::Joined(joined))) = bench.pass(5 * SECOND).remove("c") else { panic!() };
    assert_eq!((&*joined.leader, bench.members()), ("c", vec!["b", "c"]));
}

#[test]
fn a_leader_that_never_hands_in_its_plan_is_dropped() {
    let mut bench = Bench::new();
    ["a", "b"].into_iter().for_each(|name| _ = bench.join(name, None));
    bench.pass(SECOND);
    assert!(bench.sync("b").is_empty());
    for _ in 0..11 {
        assert!(bench.pass(5 * SECOND).is_empty() && bench.ping("a").is_ok());
    }
    assert!(matches!(bench.pass(5 * SECOND)["b"], Err(Refusal::Rebalancing)));
    assert_eq!(bench.members(), ["b"]);
    bench.pass(10 * SECOND);
    assert!(bench.live.is_idle() && bench.journaled.phase() == Phase::Empty);
}

#[test]
fn heartbeats_are_served_while_a_plan_outlasts_a_session_and_the_late_plan_still_counts() {
    let (mut bench, none) = (Bench::new(), BTreeSet::new());
    let epoch = bench.beat("a", 0, &none).unwrap().epoch;
    let wanted = bench.live.plan_wanted().unwrap();
    for _ in 0..10 {
        bench.pass(5 * SECOND);
        assert!(bench.beat("a", epoch, &none).unwrap().in_flux);
    }
    bench.beat("b", 0, &none).unwrap();
    bench.live.adopt(wanted.epoch, deal(&wanted, 0), None);
    assert_eq!(
        bench.beat("a", epoch, &none).unwrap().assignment.unwrap().len(),
        PARTITIONS as usize
    );
    assert_eq!(bench.live.plan_wanted().unwrap().members.len(), 2);
}

#[test]
fn whatever_happens_no_partition_has_two_owners_and_in_the_end_each_has_one() {
    for seed in 0..200 {
        let (mut rng, mut bench, mut planning) = (Rng::with_seed(seed), Bench::new(), None);
        // What each consumer believes: its epoch, and its partitions.
        let mut consumers = BTreeMap::<_, (i32, BTreeSet<_>)>::new();
        for step in 0..600 {
            let (calm, name) = (step >= 400, ["a", "b", "c", "d", "e"][rng.usize(..5)]);
            match rng.u32(..if calm { 14 } else { 20 }) {
                0..2 => planning = planning.or_else(|| bench.live.plan_wanted()),
                2..4 => {
                    if let Some(wanted) = planning.take() {
                        bench.live.adopt(wanted.epoch, deal(&wanted, rng.usize(..5)), None);
                    }
                }
                14 => {
                    consumers.remove(name);
                    let _ = bench.beat(name, -1, &BTreeSet::new());
                }
                15 => _ = bench.pass(4 * SECOND),
                16 => {
                    bench.restart();
                    planning = None;
                }
                choice => {
                    let (epoch, owned) = consumers.entry(name).or_default();
                    match bench.beat(name, *epoch, owned) {
                        // The answer is lost.
                        _ if choice == 17 => {}
                        Ok(beat) => (*epoch, *owned) = (beat.epoch, beat.assignment.unwrap()),
                        Err(_) => (*epoch, *owned) = Default::default(),
                    }
                }
            }
            // One that was expelled may not know yet, but can commit nothing.
            let members =
                consumers.iter().filter(|(name, _)| bench.journaled.members.contains_key(**name));
            let owned: Vec<_> = members.flat_map(|(_, (_, owned))| owned).collect();
            assert_eq!(owned.len(), BTreeSet::from_iter(&owned).len(), "seed {seed}, step {step}");
        }
        assert_eq!(bench.journaled.phase(), Phase::Stable, "seed {seed}");
        assert_eq!(
            consumers.values().map(|(_, owned)| owned.len() as u32).sum::<u32>(),
            PARTITIONS
        );
    }
}

#[test]
fn a_group_expires_a_week_after_it_was_last_used() {
    let mut rig = Rig::with_topic(1);
    let offsets = vec![(rig.partition(0), Committed::default())];
    let commit = Command::CommitOffsets { group: "g".into(), by: who("", -1), offsets };
    let expire = Command::DeleteGroup { name: "g".into(), if_expired: true };
    for _ in 0..2 {
        rig.commit(commit.clone()).unwrap();
        rig.pass(KEPT_FOR - SECOND);
        assert_eq!(rig.commit(expire.clone()), Err(Error::Group(Refusal::NotEmpty)));
    }
    rig.pass(SECOND);
    rig.commit(expire).unwrap();
    assert!(rig.engine.state().groups.is_empty());
}
