//! How the Wasm assignors share partitions among streams.

use std::collections::BTreeMap;

use crate::harness::*;

/// Each member's partitions, such as "a-0 a-1".
fn ownership(broker: &Broker) -> Vec<String> {
    let name = |p: &serde_json::Value| format!("{}-{}", text(&p["topic"]), p["partition"]);
    let owned = |member: &serde_json::Value| {
        member["partitions"].as_array().unwrap().iter().map(name).collect::<Vec<_>>().join(" ")
    };
    broker.rows("group describe h").iter().map(owned).collect()
}

fn owners(broker: &Broker) -> BTreeMap<String, usize> {
    let members = ownership(broker).into_iter().enumerate();
    let each = |(member, owned): (usize, String)| {
        owned.split_whitespace().map(|partition| (partition.to_owned(), member)).collect::<Vec<_>>()
    };
    members.flat_map(each).collect()
}

#[test]
fn range_hands_out_runs_and_the_first_members_take_one_more() {
    let broker = Broker::with_topic(5);
    broker.run("handler deploy h ack-all --topic t --streams 4 --assignor range");
    assert_eq!(ownership(&broker), ["t-0 t-1", "t-2", "t-3", "t-4"]);
    let members = broker.rows("group describe h");
    assert!(text(&members[3]["member"]).ends_with("-3") && members[3]["assignor"] == "range");
    assert_eq!(broker.rows("group list")[0]["members"], 4);
}

#[test]
fn sticky_balances_with_the_fewest_moves() {
    let broker = Broker::with_topic(12);
    broker.run("handler deploy h ack-all --topic t --streams 3");
    let mut before = owners(&broker);
    for (streams, moves) in [(4, 3), (6, 4), (2, 8)] {
        broker.run(&format!("handler deploy h --streams {streams}"));
        assert!(ownership(&broker).iter().all(|owned| owned.split(' ').count() == 12 / streams));
        let after = owners(&broker);
        assert_eq!(
            after.iter().filter(|(partition, owner)| before[*partition] != **owner).count(),
            moves
        );
        before = after;
    }
}

#[test]
fn topics_can_have_streams_of_their_own_and_spare_ones_sit_idle() {
    let broker = Broker::start();
    broker.run("topic create a --partitions 2");
    broker.run("topic create b");
    broker.run("handler deploy h ack-all --topic a:2 --topic b:2");
    assert_eq!(ownership(&broker), ["a-0", "a-1", "b-0", ""]);
}

#[test]
fn new_partitions_get_an_owner_and_no_old_one_moves() {
    let broker = Broker::with_topic(2);
    broker.run("handler deploy h ack-all --topic t --streams 2");
    let before = owners(&broker);
    broker.run("topic alter t --partitions 6");
    broker.publish("t", 0..60);
    assert_eq!(broker.settled("h"), (60, 0));
    let after = owners(&broker);
    assert!(after.len() == 6 && before.iter().all(|(partition, owner)| after[partition] == *owner));
}

#[test]
fn by_default_there_is_a_stream_for_each_core_but_no_more_than_partitions() {
    let cores = std::thread::available_parallelism().unwrap().get();
    for partitions in [1, 300] {
        let broker = Broker::with_topic(partitions as u32);
        broker.run("handler deploy h ack-all --topic t");
        assert_eq!(ownership(&broker).len(), cores.min(partitions));
    }
}
