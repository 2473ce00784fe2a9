//! Exchanges and AMQP's data, against plain reference versions.

use fastrand::Rng;

use super::rig::*;
use crate::amqp::{Input, Output, Properties, Table, Value};
use crate::routing::{Binding, QueueSpec, Routable};
use crate::*;

fn words(key: &str) -> Vec<&str> {
    key.split('.').filter(|_| !key.is_empty()).collect()
}

fn matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern.split_first(), key.split_first()) {
        (Some((&"#", rest)), _) => (0..=key.len()).any(|eaten| matches(rest, &key[eaten..])),
        (Some((want, pattern)), Some((word, key))) => {
            (*want == "*" || want == word) && matches(pattern, key)
        }
        (pattern, key) => pattern.is_none() && key.is_none(),
    }
}

fn random_key(rng: &mut Rng) -> String {
    let len = rng.usize(..5);
    let word = |_| ["a", "a", "ab", "b", "", "*", "#", "#"][rng.usize(..8)];
    (0..len).map(word).collect::<Vec<_>>().join(".")
}

fn bind(rig: &mut Rig, queue: &str, key: &str) {
    rig.commit(Command::DeclareQueue { name: queue.into(), spec: QueueSpec::default() }).unwrap();
    let (source, destination, key) = ("amq.topic".into(), queue.into(), key.into());
    let binding =
        Binding { source, destination, to_exchange: false, key, arguments: Table::default() };
    rig.commit(Command::Bind { vhost: "/".into(), binding }).unwrap();
}

fn reached(rig: &Rig, key: &str) -> Vec<String> {
    let (catalog, mut targets) = (&rig.engine.state().catalog, Vec::new());
    let properties = &Properties::default();
    let message = Routable {
        exchange: "amq.topic",
        keys: &[key],
        message_key: None,
        by_client: true,
        properties,
    };
    catalog.route(&"/".into(), message, 0, &mut targets).unwrap();
    targets.iter().map(|target| catalog.topics[target.partition.topic].name.to_string()).collect()
}

#[test]
fn a_topic_exchange_matches_what_each_pattern_alone_would() {
    let (mut rng, mut rig) = (Rng::with_seed(1), Rig::with_topic(1));
    let patterns: Vec<_> = (0..300).map(|_| random_key(&mut rng)).collect();
    patterns.iter().enumerate().for_each(|(queue, key)| bind(&mut rig, &queue.to_string(), key));
    for key in (0..500).map(|_| random_key(&mut rng)) {
        let matching =
            (0..patterns.len()).filter(|&at| matches(&words(&patterns[at]), &words(&key)));
        assert_eq!(
            reached(&rig, &key),
            matching.map(|at| at.to_string()).collect::<Vec<_>>(),
            "{key:?}"
        );
    }
}

#[test]
fn a_pattern_full_of_hashes_is_not_exponential() {
    let mut rig = Rig::with_topic(1);
    bind(&mut rig, "q", &("#.a.".repeat(40) + "b"));
    assert!(reached(&rig, &["a"; 120].join(".")).is_empty());
}

#[test]
fn every_field_type_is_written_back_as_it_was_read() {
    let integers = [
        (b'b', -2),
        (b'B', 200),
        (b's', -300),
        (b'u', 60_000),
        (b'I', -70_000),
        (b'i', 4_000_000_000),
    ];
    let table = Table::from([
        ("z", Value::Array(integers.map(|(tag, number)| Value::Integer(tag, number)).into())),
        ("a", Value::Table(Table::from([("none", Value::Void), ("long", Value::long(i64::MIN))]))),
        ("text", Value::Text(vec![0xff, 0])),
        ("bytes", Value::Bytes(vec![1])),
        ("floats", Value::Array(vec![Value::Float(0.5), Value::Double(-1e300), Value::Bool(true)])),
        ("money", Value::Decimal { scale: 2, digits: 1999 }),
        ("when", Value::Timestamp(1 << 40)),
    ]);
    let mut bytes = Vec::new();
    bytes.put_table(&table);
    assert_eq!(Input(&bytes).table(), Ok(table));
    assert!((0..bytes.len()).all(|len| Input(&bytes[..len]).table().is_err()));
}
