//! What a retry holds back under each order.

use std::collections::BTreeMap;

use serde_json::json;

use crate::harness::*;

#[test]
fn under_partition_order_nothing_passes_a_retry_even_across_a_crash() {
    let mut broker = Broker::with_topic(2);
    broker.deploy("--backoff 1h");
    broker.feed("publish t --partition 0", "a\nnack 2\nb\nc\n");
    broker.feed("publish t --partition 1", "d\ne\n");
    broker.await_count("h", "acked", 3);
    let retrying = broker.get("/v1/handlers/h")["retrying"][0].clone();
    assert_eq!(
        json!([retrying["offset"], retrying["holds_back"], retrying["reason"]]),
        json!([1, 2, "not yet"])
    );

    broker.crash_and_restart();
    broker.feed("publish t --partition 1", "f\n");
    broker.await_count("h", "acked", 4);
    assert_eq!([broker.count("h", "delayed"), broker.count("h", "ready")], [1, 2]);

    broker.run("handler retry h --offset 1");
    assert_eq!(broker.settled("h"), (7, 0));
    let values: Vec<_> = broker.calls("h").into_iter().map(|call| call.value).collect();
    assert_eq!(values, ["f", "nack 2", "b", "c"]);
}

/// Each sequence must be called in order, each message until its last attempt and only then the next.
fn assert_in_order<K: Ord + std::fmt::Debug>(calls: Vec<Call>, sequence_of: impl Fn(&Call) -> K) {
    let mut last = BTreeMap::<K, Call>::new();
    for call in calls {
        if let Some(before) = last.insert(sequence_of(&call), call.clone()) {
            let unfinished = before.value.starts_with("nack 3") && before.attempt < 3;
            assert!(
                if unfinished { call.offset == before.offset } else { call.offset > before.offset },
                "{call:?} came after {before:?}"
            );
        }
    }
}

/// Messages whose values end in their key, and of which one in 23 needs three attempts.
fn flaky(count: u64, keys: u64) -> impl Iterator<Item = (String, String)> {
    (0..count).map(move |n| {
        let key = format!("k{}", n * n % 1009 % keys);
        (key.clone(), format!("{} {key}", if n % 23 == 5 { "nack 3" } else { "fine" }))
    })
}

#[test]
fn partition_order_holds_through_retries_redeploys_and_rebalances() {
    let broker = Broker::with_topic(4);
    broker.deploy("--backoff 2ms");
    for (streams, assignor) in [(1, "range"), (4, "sticky"), (3, "range"), (2, "sticky")] {
        broker.publish_keyed("t", flaky(600, 50));
        broker.deploy(&format!("--streams {streams} --assignor {assignor}"));
    }
    assert_eq!(broker.settled("h"), (2400, 0));
    assert_eq!(broker.calls("h").len(), 2400 + 4 * 26 * 2);
    assert_in_order(broker.calls("h"), |call| call.partition);
}

#[test]
fn under_key_order_a_failing_key_holds_back_no_other_and_each_stays_in_order() {
    let broker = Broker::with_topic(2);
    let stuck = |value: &str| ("stuck".to_owned(), format!("{value} stuck"));
    broker.publish_keyed("t", [stuck("nack 999999")]);
    for _ in 0..5 {
        broker.publish_keyed("t", flaky(500, 60).chain((0..20).map(|_| stuck("fine"))));
    }
    broker.deploy("--order key --backoff 10ms --max-backoff 200ms");
    broker.await_count("h", "acked", 2500);
    let waiting = |call: &Call| call.value == "fine stuck";
    assert!(!broker.calls("h").iter().any(waiting));
    let retrying = until("all of its line is known", || {
        Some(broker.get("/v1/handlers/h")["retrying"][0].clone()).filter(|r| r["holds_back"] == 100)
    });

    broker.run(&format!("handler dead-letter h --partition {} --offset 0", retrying["partition"]));
    assert_eq!(broker.settled("h"), (2600, 1));
    let calls: Vec<_> =
        broker.calls("h").into_iter().filter(|c| c.value != "nack 999999 stuck").collect();
    assert_eq!(calls.iter().filter(|call| waiting(call)).count(), 100);
    assert_in_order(calls, |call| call.value.rsplit(' ').next().unwrap().to_owned());
}

#[test]
fn keyless_messages_and_unordered_handlers_pass_a_retry() {
    for order in ["key", "none"] {
        let broker = Broker::with_topic(1);
        broker.deploy(&format!("--order {order} --backoff 1h"));
        broker.publish("t", ["nack", "a", "b"]);
        broker.await_count("h", "acked", 2);
        assert_eq!(broker.count("h", "delayed"), 1);
    }
}

#[test]
fn a_redeploy_with_key_order_frees_what_a_retry_held_in_its_partition() {
    let broker = Broker::with_topic(1);
    broker.deploy("--backoff 1h");
    let messages = [("a", "nack"), ("b", "fine"), ("a", "fine"), ("c", "fine")];
    broker.publish_keyed("t", messages.map(|(key, value)| (key.into(), value.into())));
    broker.await_count("h", "delayed", 1);

    broker.run("handler deploy h --order key");
    broker.await_count("h", "acked", 2);
    assert!(!broker.called_offsets("h").contains(&2));
}
