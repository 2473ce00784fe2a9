//! The KIP-848 protocol, in which the broker's Wasm assignors make the plan.

use super::member::*;
use super::wire::*;
use crate::harness::*;

fn members(broker: &Broker, ids: &str, assignor: Option<&str>) -> Vec<Planned> {
    ids.split(' ').map(|id| Planned::new(broker, id, assignor)).collect()
}

#[test]
fn the_assignor_that_members_name_makes_the_plan() {
    let broker = Broker::with_topic(5);
    let mut group = members(&broker, "a b c d", Some("range"));
    assert_eq!(settle(&broker, &mut group), [vec![0, 1], vec![2], vec![3], vec![4]]);
    assert_eq!(broker.rows("group describe g")[0]["assignor"], "range");

    let mut stranger = Planned::new(&broker, "e", Some("psychic"));
    let refusal = stranger.wire.call(1, &stranger.request);
    assert_eq!(outcome(refusal.error_code, ()), Err(Code::UnsupportedAssignor));
    assert_has(&refusal.error_message.unwrap(), "there are: range, sticky");
}

#[test]
fn a_group_grows_and_shrinks_with_few_moves_and_never_two_owners() {
    let broker = Broker::with_topic(6);
    let mut group = members(&broker, "a b", Some("uniform"));
    let two = settle(&broker, &mut group);
    group.push(Planned::new(&broker, "c", None));
    let three = settle(&broker, &mut group);
    assert!(three.iter().all(|owned| owned.len() == 2));
    assert!(two.iter().zip(&three).all(|(had, has)| has.iter().all(|kept| had.contains(kept))));

    group.remove(0).leave(-1);
    broker.run("topic alter t --partitions 8");
    assert!(settle(&broker, &mut group).iter().all(|owned| owned.len() == 4));
}

#[test]
fn a_large_group_whose_members_want_different_topics_is_balanced() {
    let broker = Broker::with_topic(500);
    broker.run("topic create large --partitions 2000");
    let mut loner = Planned::new(&broker, "loner", None);
    loner.request.subscribed_topic_names = Some(vec![s("large")]);
    loner.await_partitions(&Vec::from_iter(0..2000));
    let mut group = vec![Planned::new(&broker, "first", None)];
    group[0].await_partitions(&Vec::from_iter(0..500));
    group.extend((1..100).map(|n| Planned::new(&broker, &n.to_string(), None)));
    until("each has five", || {
        let counts: Vec<_> = group.iter_mut().map(|member| member.beat().len()).collect();
        (loner.beat().len() == 2000 && counts == [5; 100]).then_some(())
    });
    assert!(broker.get("/v1/groups/g")["assignor_fault"].is_null());
}

#[test]
fn every_partition_is_read_even_if_no_assignor_has_the_memory_to_run() {
    let broker = Broker::start_with("--plugin-memory 64KiB");
    broker.run("topic create t --partitions 4");
    let mut group = members(&broker, "a b", None);
    let mut owned = settle(&broker, &mut group).concat();
    owned.sort();
    assert_eq!(owned, [0, 1, 2, 3]);
    assert_has(text(&broker.get("/v1/groups/g")["assignor_fault"]), "out of memory");
    group.remove(0).leave(-1);
    group[0].await_partitions(&[0, 1, 2, 3]);
}

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go_even_across_a_restart() {
    let mut broker = Broker::with_topic(2);
    let [mut old, mut new] = ["a", "b"].map(|id| Planned::new(&broker, id, Some("range")));
    old.await_partitions(&[0, 1]);
    new.beat();
    until("it is told to let go", || (old.listen() == Ok(vec![0])).then_some(()));
    broker.crash_and_restart();
    (old.wire, new.wire) = (Wire::connect(&broker), Wire::connect(&broker));
    assert_eq!((old.listen(), new.beat()), (Ok(vec![0]), vec![]));
    let epoch = old.request.member_epoch;
    assert_eq!(old.wire.commit_as(("a", epoch), "t", 1, 9), Ok(()));

    old.beat();
    old.beat();
    assert_eq!(new.beat(), [1]);
    let late = [0, 1].map(|partition| old.wire.commit_as(("a", epoch), "t", partition, 3));
    assert_eq!(late, [Ok(()), Err(Code::StaleMemberEpoch)]);
    assert_eq!(new.wire.committed(&[0, 1]), [3, 9]);
}

#[test]
fn a_member_that_will_not_let_go_or_falls_silent_is_expelled() {
    for silent in [false, true] {
        let broker = Broker::with_topic(2);
        let [mut old, mut new] = ["a", "b"].map(|id| Planned::new(&broker, id, None));
        old.await_partitions(&[0, 1]);
        // Its time-outs are those that it joins with.
        old.wire.configure(32, "g", "consumer.heartbeat.interval.ms", Some("50")).unwrap();
        old.wire
            .configure(32, "g", "consumer.session.timeout.ms", silent.then_some("300"))
            .unwrap();
        (old.request.member_epoch, old.request.rebalance_timeout_ms) = (0, 300);
        old.beat();
        old.wire.configure(32, "g", "consumer.session.timeout.ms", None).unwrap();
        new.beat();
        if !silent {
            assert_eq!(until("it is expelled", || old.listen().err()), Code::UnknownMemberId);
        }
        new.await_partitions(&[0, 1]);
    }
}

#[test]
fn a_member_that_missed_an_answer_goes_on_and_one_with_a_wrong_epoch_is_fenced() {
    let broker = Broker::with_topic(1);
    let mut member = Planned::new(&broker, "a", None);
    member.beat();
    let first_epoch = member.request.member_epoch;
    member.await_partitions(&[0]);
    member.request.member_epoch = first_epoch;
    assert_eq!(member.listen(), Ok(vec![0]));
    member.request.member_epoch += 1;
    assert_eq!(member.listen(), Err(Code::FencedMemberEpoch));
}

#[test]
fn a_static_members_partitions_wait_for_it() {
    let broker = Broker::with_topic(2);
    let fixed = |id, instance| {
        let mut member = Planned::new(&broker, id, None);
        member.request.instance_id = Some(s(instance));
        member
    };
    let (mut group, mut again) = ([fixed("a", "one"), fixed("b", "two")], fixed("z", "one"));
    let owned = settle(&broker, &mut group);
    let epoch = group[1].request.member_epoch;
    assert_eq!(again.listen(), Err(Code::UnreleasedInstanceId));
    group[0].leave(-2);
    assert_eq!([group[1].beat(), again.beat()], [owned[1].clone(), owned[0].clone()]);
    assert_eq!(again.request.member_epoch, epoch);
}

#[test]
fn a_pattern_follows_topics_as_they_come_and_go_and_leaves_out_queues_and_dead_letters() {
    let broker = Broker::with_topic(1);
    broker.run("handler deploy orders ack-all --topic t");
    let mut member = Planned::new(&broker, "a", None);
    (member.request.subscribed_topic_names, member.request.subscribed_topic_regex) =
        (None, Some(s("a)(b")));
    assert_eq!(member.listen(), Err(Code::InvalidRegularExpression));
    member.request.subscribed_topic_regex = Some(s(r"(a\g<1>?)"));
    assert_eq!(member.listen(), Err(Code::InvalidRegularExpression));
    member.request.subscribed_topic_regex = Some(s(r"(?i)\QORDERS\E[\w.-]*"));
    broker.run("queue create orders-queue");
    broker.run("topic create old-orders --partitions 5");
    broker.run("topic create orders-eu --partitions 2");
    member.await_partitions(&[0, 1]);
    broker.run("topic delete orders-eu");
    member.await_partitions(&[]);
}

#[test]
fn a_group_changes_protocol_when_it_is_empty_and_keeps_its_offsets() {
    let broker = Broker::with_topic(1);
    let mut classic = Classic::alone(&broker, None, &[0]);
    classic.commit(0, 4).unwrap();
    classic.leave();
    let mut planned = Planned::new(&broker, "a", None);
    planned.await_partitions(&[0]);
    assert_eq!(broker.rows("group list")[0]["kind"], "consumer");
    planned.leave(-1);
    assert_eq!(Classic::alone(&broker, None, &[0]).wire.committed(&[0]), [4]);
}
