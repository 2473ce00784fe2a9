//! One delivery rule a test.

use std::time::Duration;

use super::rig::*;
use crate::*;

const ORDERS: [Order; 3] = [Order::Partition, Order::Key, Order::None];

fn policy(order: Order, change: impl FnOnce(&mut Policy)) -> Policy {
    let mut policy = Policy::new(order);
    change(&mut policy);
    policy
}

fn fails_on(bad: Offset, verdict: Verdict) -> impl Fn(Offset) -> Verdict {
    move |offset| if offset == bad { verdict.clone() } else { Verdict::Ack }
}

fn next_due(rig: &mut Rig) -> Duration {
    let (consumer, now) = (rig.stream("a"), rig.now);
    match rig.dispatcher().lease(&consumer, 1, None, now).unwrap() {
        Offer::Nothing(Some(due)) => due.since(now),
        _ => panic!("nothing is delayed"),
    }
}

#[test]
fn backoff_doubles_from_a_second_to_a_minute_and_ends_after_an_hour() {
    let mut rig = Rig::with_handler(Policy::new(Order::Partition));
    rig.publish(1);
    let start = rig.now;
    for attempt in 0.. {
        assert_eq!(rig.run(|_| nack()), [0]);
        if rig.counts().dead == 1 {
            break;
        }
        let plain = Duration::from_secs(60.min(1 << attempt.min(6)));
        let wait = next_due(&mut rig);
        assert!(plain <= wait && wait <= (plain * 6 / 5).min(Duration::from_secs(60)), "{wait:?}");
        rig.pass(wait);
    }
    assert_eq!(rig.now.since(start).as_secs() / 60, 60);
}

#[test]
fn a_nack_can_name_its_own_delay() {
    let mut rig = Rig::with_handler(Policy::new(Order::None));
    rig.publish(1);
    let after = Duration::from_secs(300);
    rig.run(|_| Verdict::Nack { reason: String::new(), after: Some(after) });
    assert_eq!(next_due(&mut rig), after);
}

#[test]
fn a_poison_message_is_dead_after_five_faults_wherever_it_lies() {
    for (order, bad) in ORDERS.into_iter().flat_map(|order| [(order, 0), (order, 2)]) {
        let mut rig = Rig::with_handler(Policy::new(order));
        rig.publish(3);
        let calls = rig.run_for(30, fails_on(bad, fault()));
        assert_eq!(calls.iter().filter(|&&offset| offset == bad).count(), 5);
        assert_eq!(rig.counts(), Counts { acked: 2, dead: 1, ..Counts::default() });
    }
}

#[test]
fn max_attempts_counts_nacks_and_faults_together() {
    let mut rig = Rig::with_handler(policy(Order::None, |p| p.retry.max_attempts = Some(7)));
    rig.publish(1);
    let mut calls = rig.run(|_| nack());
    calls.extend(rig.run_for(200, |_| fault()));
    assert_eq!((calls.len(), rig.counts().dead), (7, 1));
}

#[test]
fn a_handler_that_faults_on_everything_is_suspended_and_loses_nothing() {
    for (order, max_attempts) in ORDERS.into_iter().flat_map(|o| [(o, None), (o, Some(1))]) {
        let policy = policy(order, |p| p.retry.max_attempts = max_attempts);
        let mut rig = Rig::with_handler(policy);
        for key in ["a", "b"].repeat(15) {
            rig.commit(rig.append(0, key)).unwrap();
        }
        rig.run_for(300, |_| fault());
        assert!(rig.is_suspended());
        assert_eq!(rig.run_for(600, |_| fault()).len(), 10, "one probe a minute, {order:?}");
        assert_eq!(rig.counts(), Counts { ready: 30, ..Counts::default() });

        rig.commit(deploy(on_topic(), policy)).unwrap();
        let calls = rig.run(|_| Verdict::Ack);
        assert_eq!(rig.counts(), Counts { acked: 30, ..Counts::default() });
        let in_order = |step| calls.iter().filter(|&offset| offset % step == 0).is_sorted();
        assert!(order == Order::None || in_order(if order == Order::Key { 2 } else { 1 }));
    }
}

#[test]
fn a_redeploy_during_a_call_puts_back_what_the_old_code_had_condemned() {
    let policy = Policy::new(Order::Partition);
    let mut rig = Rig::with_handler(policy);
    rig.publish(20);
    rig.run_for(50, |_| fault());
    assert!(rig.counts().unacknowledged > 0 && !rig.is_suspended());
    rig.pass(Duration::from_secs(60));
    let running = rig.lease(&rig.stream("a"), 1).unwrap();

    rig.commit(deploy(on_topic(), policy)).unwrap();
    assert!(rig.run(|_| Verdict::Ack).is_empty());
    rig.dispatcher().release(running.id, 0..Offset::MAX);
    assert_eq!(rig.run(|_| Verdict::Ack), (0..20).collect::<Vec<_>>());
}

#[test]
fn retries_of_one_key_run_in_order_after_a_change_to_key_order() {
    let mut rig = Rig::with_handler(Policy::new(Order::None));
    for _ in 0..3 {
        rig.commit(rig.append(0, "k")).unwrap();
    }
    let after = |offset| Some(Duration::from_secs(9 - offset));
    rig.run(|offset| Verdict::Nack { reason: String::new(), after: after(offset) });
    rig.commit(Command::AlterSubscription { name: "s".into(), policy: Policy::new(Order::Key) })
        .unwrap();
    assert_eq!(rig.run_for(10, |_| Verdict::Ack), [0, 1, 2]);
}

#[test]
fn a_probe_that_succeeds_ends_the_suspension() {
    let mut rig = Rig::with_handler(Policy::new(Order::None));
    rig.publish(20);
    assert_eq!(rig.run(|_| fault()).len(), 10);
    assert!(rig.is_suspended());
    rig.run_for(5, |_| Verdict::Ack);
    assert!(!rig.is_suspended());
    assert_eq!(rig.counts().acked, 20);
}

#[test]
fn many_poison_messages_among_good_ones_do_not_suspend_a_handler() {
    let mut rig = Rig::with_handler(Policy::new(Order::None));
    rig.publish(100);
    rig.run_for(30, |offset| if offset % 4 == 0 { fault() } else { Verdict::Ack });
    assert_eq!(rig.counts(), Counts { acked: 75, dead: 25, ..Counts::default() });
}

#[test]
fn a_redeploy_retries_delayed_messages_at_once_and_later_delays_are_normal() {
    let policy = policy(Order::None, |p| p.retry.backoff = Duration::from_secs(600));
    let mut rig = Rig::with_handler(policy);
    rig.publish(3);
    rig.run(|_| nack());
    assert_eq!(rig.counts().delayed, 3);
    let old_stream = rig.stream("a");

    rig.commit(deploy(on_topic(), policy)).unwrap();
    assert_eq!(rig.counts().ready, 3);
    assert!(rig.lease(&old_stream, 10).is_none(), "old code gets nothing more");
    assert_eq!(rig.run(fails_on(1, nack())), [0, 1, 2]);
    assert_eq!(next_due(&mut rig), Duration::from_secs(600));
}

#[test]
fn a_blocked_message_holds_its_place_until_an_operator_retries_it() {
    let mut rig = Rig::with_handler(policy(Order::Partition, |p| p.retry.on_dead = OnDead::Block));
    rig.publish(3);
    assert_eq!(rig.run_for(100, fails_on(1, Verdict::Reject("no".into()))), [0, 1]);
    assert_eq!(rig.counts(), Counts { acked: 1, blocked: 1, ready: 1, ..Counts::default() });
    let held = rig.dispatcher().held(10).unwrap();
    assert_eq!((held[0].offset, held[0].holds_back, &*held[0].waiting.reason), (1, 1, "no"));

    let (partition, now) = (rig.partition(0), rig.now);
    rig.dispatcher().retry_now(partition, 1, now).unwrap();
    rig.sync();
    assert_eq!(rig.run(|_| Verdict::Ack), [1, 2]);
}

#[test]
fn verdicts_from_before_a_replay_or_a_move_do_nothing() {
    for replay in [true, false] {
        let mut rig = Rig::with_handler(Policy::new(Order::Partition));
        rig.publish(2);
        let lease = rig.lease(&rig.stream("a"), 2).unwrap();
        let mut round = rig.round(&lease);
        rig.rule(&mut round, &lease, 0, Verdict::Reject("no".into()));
        rig.report(&mut round);
        let late = rig.engine.take_outbox().proposals.remove(0);

        match replay {
            true => drop(rig.commit(Command::Replay { name: "s".into(), start: Start::Earliest })),
            false => rig.assign("b"),
        }
        assert!(matches!(rig.apply(late), Err(Error::Stale(_))));
        round.ack(1);
        assert!(rig.report(&mut round).is_empty());
        assert_eq!(rig.counts(), Counts { ready: 2, ..Counts::default() });
        assert_eq!(rig.lease(&rig.stream("a"), 2).is_some(), replay);
    }
}

#[test]
fn a_lost_batch_of_verdicts_voids_those_after_it() {
    let mut rig = Rig::with_handler(Policy::new(Order::Partition));
    rig.publish(3);
    for offset in 0..3 {
        let lease = rig.lease(&rig.stream("a"), 1).unwrap();
        let mut round = rig.round(&lease);
        round.ack(offset);
        rig.report(&mut round);
    }
    for command in rig.engine.take_outbox().proposals.into_iter().skip(1) {
        assert!(rig.apply(command).is_err());
    }
    assert_eq!(rig.run(|_| Verdict::Ack), [0, 1, 2]);
}

#[test]
fn a_length_limit_drops_the_oldest_of_the_longest_partitions() {
    let mut rig = Rig::with_queue(2, policy(Order::None, |p| p.max_length = Some(5)));
    rig.commit(rig.append(1, "")).unwrap();
    rig.publish(10);
    assert_eq!(rig.counts(), Counts { ready: 5, dropped: 6, ..Counts::default() });
    assert_eq!(offsets(&rig.lease(&rig.puller("p"), 10).unwrap()), [6, 7, 8, 9]);
}

#[test]
fn a_message_past_its_ttl_is_not_delivered() {
    let mut rig = Rig::with_handler(policy(Order::None, |p| p.ttl = Some(Duration::from_secs(5))));
    rig.publish(2);
    rig.pass(Duration::from_secs(5));
    rig.publish(1);
    assert_eq!(rig.run(|_| Verdict::Ack), [2]);
    assert_eq!(rig.counts(), Counts { acked: 1, dropped: 2, ..Counts::default() });
}

#[test]
fn trimming_stops_at_the_first_unsettled_message() {
    let mut rig = Rig::with_handler(Policy::new(Order::None));
    rig.publish(5);
    rig.run(fails_on(3, nack()));
    let partition = rig.partition(0);
    rig.commit(Command::Trim { partition, start: 5 }).unwrap();
    assert_eq!(rig.engine.state().partitions[&partition].start, 3);
}

#[test]
fn a_redriven_letter_runs_outside_the_order_with_fresh_attempts() {
    let mut rig = Rig::with_handler(Policy::new(Order::Partition));
    rig.publish(2);
    rig.run(|offset| if offset == 0 { Verdict::Reject("no".into()) } else { nack() });
    let redrive = Command::Redrive { name: "s".into(), offsets: 0..Offset::MAX };
    assert_eq!(rig.commit(redrive), Ok(Reply::Messages(1)));

    let lease = rig.lease(&rig.stream("a"), 10).unwrap();
    assert!(lease.redriven);
    assert_eq!((lease.count(), lease.attempts(0).count), (1, 0));
    assert_eq!(rig.counts(), Counts { unacknowledged: 1, delayed: 1, ..Counts::default() });
}

#[test]
fn keys_go_to_the_same_partitions_as_in_kafka() {
    // Computed with Kafka's Java partitioner, for 1,000 partitions.
    let expected =
        [("", 681), ("a", 524), ("21", 340), ("abc", 107), ("order-12345", 329), ("ключ", 24)];
    for (key, partition) in expected {
        assert_eq!(partitioner::partition_for_key(key.as_bytes(), 1000), partition, "{key}");
    }
}

#[test]
fn partitions_with_messages_take_turns_and_empty_ones_are_passed_over() {
    let mut rig = Rig::with_queue(5, Policy::new(Order::None));
    for partition in [0, 0, 0, 2, 4, 4] {
        rig.commit(rig.append(partition, "")).unwrap();
    }
    let puller = rig.puller("a");
    let served = std::iter::from_fn(|| Some(rig.lease(&puller, 1)?.partition.index));
    assert_eq!(served.collect::<Vec<_>>(), [0, 2, 4, 0, 4, 0]);
}
