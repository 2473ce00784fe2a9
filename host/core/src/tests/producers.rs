//! How long a partition remembers an idempotent producer.

use std::time::Duration;

use super::rig::*;
use crate::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn send(rig: &mut Rig, producer: u64, first: u32) -> Result<Reply> {
    let batch = Batch { count: 1, expiring: false, bytes: "".into() };
    let sequence = Sequence { producer, epoch: 0, first };
    rig.commit(Command::AppendOnce { partition: rig.partition(0), batch, sequence })
}

#[test]
fn a_producer_is_remembered_for_a_day_and_once_forgotten_may_go_on_from_any_number() {
    let mut rig = Rig::with_topic(1);
    assert_eq!(send(&mut rig, 1, 0), Ok(Reply::Appended(0)));
    rig.pass(DAY);
    assert_eq!(send(&mut rig, 1, 0), Ok(Reply::Appended(0)));
    assert_eq!(send(&mut rig, 1, 9), Err(Error::OutOfSequence { expected: 1, got: 9 }));
    assert_eq!(send(&mut rig, 2, 0), Ok(Reply::Appended(1)));

    rig.pass(DAY);
    assert_eq!(send(&mut rig, 2, 0), Ok(Reply::Appended(1)));
    assert_eq!(rig.engine.tables().0.len(), 1);
    assert_eq!(send(&mut rig, 1, 9), Ok(Reply::Appended(2)));

    rig.commit(Command::DeleteTopic { name: TOPIC.into() }).unwrap();
    assert!(rig.engine.tables().0.is_empty());
}
