//! The classic group protocol.

use serde_json::json;

use super::member::*;
use super::wire::*;
use crate::harness::*;

/// A leader and a follower that have joined, and have yet to sync.
fn two_joined(broker: &Broker) -> (Classic, Classic) {
    let (mut leader, mut follower) =
        (Classic::alone(broker, None, &[0, 1]), Classic::new(broker, None));
    follower.start_join();
    leader.await_rebalance();
    leader.start_join();
    let (led, followed) = (leader.joined().unwrap(), follower.joined().unwrap());
    assert_eq!((led.members.len(), followed.members.len()), (2, 0));
    assert!(led.leader == *leader.id() && followed.leader == led.leader);
    (leader, follower)
}

fn two_synced(broker: &Broker) -> (Classic, Classic) {
    let (mut leader, mut follower) = two_joined(broker);
    leader.start_sync(&[(&leader.id(), &[0]), (&follower.id(), &[1])]);
    follower.start_sync(&[]);
    assert!(leader.synced().is_ok() && follower.synced().is_ok());
    (leader, follower)
}

#[test]
fn a_follower_gets_its_own_assignment_whether_it_syncs_before_or_after_the_leader() {
    for follower_first in [true, false] {
        let broker = Broker::with_topic(2);
        let (mut leader, mut follower) = two_joined(&broker);
        if follower_first {
            follower.start_sync(&[(&follower.id(), &[0, 1])]);
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        leader.start_sync(&[(&leader.id(), &[0]), (&follower.id(), &[1])]);
        assert_eq!(leader.synced(), Ok(assignment(&[0])));
        if !follower_first {
            follower.start_sync(&[]);
        }
        assert_eq!(follower.synced(), Ok(assignment(&[1])));
    }
}

#[test]
fn a_leader_may_plan_for_longer_than_a_session_while_its_followers_wait() {
    let broker = Broker::with_topic(2);
    let (mut leader, mut follower) = two_synced(&broker);
    follower.join.session_timeout_ms = 500;
    leader.start_join();
    follower.await_rebalance();
    follower.start_join();
    assert!(leader.joined().is_ok() && follower.joined().is_ok());
    follower.start_sync(&[]);
    for _ in 0..12 {
        std::thread::sleep(std::time::Duration::from_millis(100));
        assert_eq!(leader.heartbeat(), Ok(()));
    }
    leader.start_sync(&[(&follower.id(), &[0, 1])]);
    assert_eq!(follower.synced(), Ok(assignment(&[0, 1])));
}

#[test]
fn a_member_that_leaves_or_falls_silent_is_rebalanced_away_and_can_commit_no_more() {
    for leaves in [true, false] {
        let broker = Broker::with_topic(2);
        let (mut leader, mut follower) = two_synced(&broker);
        if leaves {
            follower.leave();
        } else {
            follower.join.session_timeout_ms = 200;
            follower.start_join();
            follower.joined().unwrap();
        }
        leader.await_rebalance();
        assert_eq!(leader.commit(0, 5), Ok(()));
        leader.start_join();
        assert_eq!(leader.joined().unwrap().members.len(), 1);
        assert_eq!(leader.commit(0, 6), Err(Code::RebalanceInProgress));
        leader.generation -= 1;
        assert_eq!(leader.commit(0, 7), Err(Code::IllegalGeneration));
        assert_eq!([follower.commit(1, 8), follower.heartbeat()], [Err(Code::UnknownMemberId); 2]);
        assert_eq!(leader.wire.committed(&[0, 1]), [5, -1]);
    }
}

#[test]
fn a_restart_of_the_broker_disturbs_no_member() {
    let mut broker = Broker::with_topic(2);
    let (mut leader, mut follower) = two_synced(&broker);
    broker.crash_and_restart();
    for (partition, member) in (0..).zip([&mut leader, &mut follower]) {
        member.wire = Wire::connect(&broker);
        assert_eq!([member.heartbeat(), member.commit(partition, 0)], [Ok(()); 2]);
    }
    let members = broker.rows("group describe g");
    let owned = members.iter().find(|member| member["member"] == follower.id()).unwrap();
    assert_eq!(
        (&owned["assignor"], &owned["partitions"]),
        (&json!("range"), &json!([{ "topic": "t", "partition": 1 }]))
    );
}

#[test]
fn a_static_member_comes_back_to_its_place_and_fences_its_old_self() {
    let broker = Broker::with_topic(2);
    let (mut old, mut new) =
        (Classic::alone(&broker, Some("a"), &[0, 1]), Classic::new(&broker, Some("a")));
    new.start_join();
    assert!(new.joined().unwrap().skip_assignment);
    assert_eq!(new.generation, old.generation);
    new.start_sync(&[]);
    assert_eq!(new.synced(), Ok(assignment(&[0, 1])));
    assert_eq!((old.heartbeat(), new.heartbeat()), (Err(Code::FencedInstanceId), Ok(())));
}

#[test]
fn a_member_with_nothing_in_common_is_turned_away_and_disturbs_no_one() {
    let broker = Broker::with_topic(1);
    let mut member = Classic::alone(&broker, None, &[0]);
    let edits: [(fn(&mut JoinGroupRequest), _); 5] = [
        (|join| join.protocols[0].name = s("roundrobin"), Code::InconsistentGroupProtocol),
        (|join| join.protocol_type = s("connect"), Code::InconsistentGroupProtocol),
        (|join| join.session_timeout_ms = 0, Code::InvalidSessionTimeout),
        (|join| join.member_id = s("made up"), Code::UnknownMemberId),
        (|join| join.group_id = s(""), Code::InvalidGroupId),
    ];
    for (edit, code) in edits {
        let mut stranger = Classic::new(&broker, None);
        edit(&mut stranger.join);
        assert_eq!(outcome(stranger.wire.call(9, &stranger.join).error_code, ()), Err(code));
    }
    assert_eq!(Planned::new(&broker, "a", None).listen(), Err(Code::InconsistentGroupProtocol));
    assert_eq!(member.heartbeat(), Ok(()));
}
