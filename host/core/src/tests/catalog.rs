//! Names, ownership and deletion.

use super::rig::*;
use crate::*;

fn queue(name: &str, topics: &[&str]) -> Command {
    let topics = topics.iter().map(|&topic| topic.into()).collect();
    let policy = Policy::new(Order::None);
    Command::CreateQueue { name: name.into(), topics, policy, start: Start::Earliest }
}

fn topic_names(rig: &Rig) -> Vec<&str> {
    rig.engine.state().catalog.topics.within("/").map(|topic| &*topic.name.local).collect()
}

#[test]
fn queues_and_handlers_share_one_set_of_names() {
    let mut rig = Rig::with_handler(Policy::new(Order::None));
    assert_eq!(rig.commit(queue("s", &["t"])), Err(Error::Exists(Kind::Handler, "s".into())));
    let mut rig = Rig::with_queue(1, Policy::new(Order::None));
    let refused = rig.commit(deploy(on_topic(), Policy::new(Order::None)));
    assert_eq!(refused, Err(Error::Exists(Kind::Queue, "s".into())));
}

#[test]
fn a_refused_queue_leaves_nothing_behind() {
    let mut rig = Rig::with_topic(1);
    for refused in [queue("t", &[]), queue("q", &["t", "missing"]), queue("../x", &[])] {
        assert!(rig.commit(refused).is_err());
    }
    assert_eq!(topic_names(&rig), ["t"]);
}

#[test]
fn a_queues_topic_goes_with_it_unless_another_subscription_has_read_it() {
    let mut rig = Rig::with_topic(1);
    for command in [queue("alone", &[]), queue("shared", &[]), queue("other", &["shared"])] {
        rig.commit(command).unwrap();
    }
    for name in ["alone", "other", "shared"] {
        let id = rig.engine.state().catalog.queue(&name.into()).unwrap().id;
        rig.commit(Command::DeleteQueue { id }).unwrap();
    }
    assert_eq!(topic_names(&rig), ["shared", "t"]);
}

#[test]
fn a_topic_that_is_read_cannot_be_deleted() {
    let mut rig = Rig::with_queue(1, Policy::new(Order::None));
    for name in ["t", "s.dead"] {
        let refused = rig.commit(Command::DeleteTopic { name: name.into() }).unwrap_err();
        assert!(refused.to_string().ends_with("handlers or queues: s"), "{refused}");
    }
}

#[test]
fn dead_letters_outlive_their_handler_even_in_the_middle_of_a_redrive() {
    let mut rig = Rig::with_handler(Policy::new(Order::None));
    rig.publish(3);
    rig.run(|_| Verdict::Reject("no".into()));
    rig.commit(Command::Redrive { name: "s".into(), offsets: 0..2 }).unwrap();
    rig.run(|offset| if offset == 0 { Verdict::Ack } else { nack() });

    rig.commit(Command::DeleteHandler { name: "s".into() }).unwrap();
    rig.commit(queue("s", &[])).unwrap();
    assert_eq!(rig.counts().dead, 2);
}

#[test]
fn deleting_everything_frees_every_table_row() {
    let mut rig = Rig::with_handler(Policy::new(Order::None));
    rig.publish(6);
    rig.run(|offset| if offset % 2 == 0 { nack() } else { Verdict::Reject("no".into()) });
    rig.commit(Command::DeleteHandler { name: "s".into() }).unwrap();
    rig.commit(Command::DeleteTopic { name: "s.dead".into() }).unwrap();
    assert!(rig.engine.tables().0.is_empty());
}

#[test]
fn new_partitions_are_read_from_their_start() {
    let mut rig = Rig::with_queue(1, Policy::new(Order::None));
    let settings = TopicSettings::default();
    rig.commit(Command::AlterTopic { name: "t".into(), partitions: 3, settings, force: false })
        .unwrap();
    rig.commit(rig.append(2, "")).unwrap();
    assert_eq!(rig.lease(&rig.puller("p"), 10).unwrap().partition.index, 2);
}
