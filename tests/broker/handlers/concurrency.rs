//! Calls that overlap, and calls that are held to a rate.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant};

use super::endpoint::*;
use super::*;

#[test]
fn as_many_calls_wait_at_once_as_the_concurrency_and_the_order_allow() {
    for (options, partitions, at_once) in [
        ("--order none", 1, 32),
        ("--order key --concurrency 5", 1, 5),
        ("--order partition", 4, 4),
    ] {
        // Each request is answered only once that many are waiting.
        let (gate, open) = (Barrier::new(at_once), Arc::new(Mutex::new((0, 0))));
        let counts = open.clone();
        let endpoint = Endpoint::start(move |_| {
            let change = |by: i32| {
                let (now, most) = &mut *counts.lock().unwrap();
                *now += by;
                *most = (*now).max(*most);
            };
            change(1);
            gate.wait();
            std::thread::sleep(Duration::from_millis(20));
            change(-1);
            response(200, "", "")
        });
        let address = endpoint.address();
        let broker =
            with_handler(partitions, &format!("--streams 1 --allow-http {address} {options}"));
        let steps = (0..3 * at_once).map(|n| (n.to_string(), format!("fetch http://{address}/")));
        match partitions {
            1 => broker.publish_keyed("t", steps),
            _ => broker.publish("t", steps.map(|(_, step)| step)),
        }
        assert_eq!(broker.settled("h"), (3 * at_once as u64, 0));
        assert_eq!(open.lock().unwrap().1, at_once as i32, "{options}");
    }
}

#[test]
fn overlapping_calls_keep_each_key_in_order_through_retries_and_redeploys() {
    let busy = Mutex::new(HashSet::new());
    let endpoint = Endpoint::start(move |request| {
        let key = request.path.split('/').nth(1).unwrap().to_owned();
        let alone = busy.lock().unwrap().insert(key.clone());
        std::thread::sleep(Duration::from_millis(fastrand::u64(0..8)));
        busy.lock().unwrap().remove(&key);
        response(200, "", if alone { &request.path } else { "overlapped" })
    });
    let address = endpoint.address();
    let broker = with_handler(2, &format!("--order key --allow-http {address}"));
    broker.publish_keyed(
        "t",
        (0..3000).map(|n| {
            let (key, ending) = (n % 40, if n % 17 == 0 { "nack 2" } else { "fine" });
            (key.to_string(), format!("fetch http://{address}/{key}/{n} ; {ending}"))
        }),
    );
    for concurrency in [3, 1, 50, 1, 16] {
        broker.run(&format!("handler deploy h --concurrency {concurrency}"));
    }
    assert_eq!(broker.settled("h"), (3000, 0));
    let mut seen = BTreeMap::<u32, Vec<u32>>::new();
    for path in values(&broker, "out").split(' ') {
        let (key, n) = path[1..].split_once('/').expect(path);
        seen.entry(key.parse().unwrap()).or_default().push(n.parse().unwrap());
    }
    assert!(seen.into_iter().all(|(key, all)| all == Vec::from_iter((key..3000).step_by(40))));
}

#[test]
fn waiting_for_a_state_key_costs_neither_time_out_nor_attempts() {
    let broker = with_handler(1, "--order none --concurrency 40 --timeout 1s --max-attempts 1");
    broker.publish("t", ["count n 50"; 40]);
    assert_eq!((broker.settled("h"), state(&broker, "h")), ((40, 0), "n=40".into()));
}

#[test]
fn calls_that_want_each_others_keys_run_again_at_no_cost() {
    let broker = with_handler(1, "--order none --concurrency 8 --max-attempts 1");
    broker.publish(
        "t",
        ["count a 10 ; count b ; emit out k v", "count b 10 ; count a ; emit out k v"].repeat(15),
    );
    assert_eq!((broker.settled("h"), state(&broker, "h")), ((30, 0), "a=30 b=30".into()));
    assert_eq!(broker.rows("fetch out").len(), 30);
    assert!(broker.calls("h").len() > 30, "no two calls met");
}

#[test]
fn calls_that_would_defeat_each_other_again_and_again_finish() {
    let broker = with_handler(1, "--order none --concurrency 4");
    let crossing =
        |[first, last]: [&str; 2]| format!("count {first} 20 ; count y 100 ; count {last}");
    broker.publish("t", [["x", "z"], ["z", "x"]].repeat(2).into_iter().map(crossing));
    assert_eq!((broker.settled("h"), state(&broker, "h")), ((4, 0), "x=4 y=4 z=4".into()));
}

#[test]
fn streams_that_share_a_queue_share_its_state() {
    let broker = Broker::start();
    broker.run("queue create q");
    broker.publish("q", (0..30_000).map(|n| format!("count {} ; count all", n % 3)));
    broker.run("handler deploy h misbehave.wasm --queue q --streams 4");
    assert_eq!(broker.settled("q"), (30_000, 0));
    assert_eq!(state(&broker, "h"), "0=10000 1=10000 2=10000 all=30000");
}

#[test]
fn a_rate_holds_over_all_streams_and_for_redrives() {
    let broker = with_handler(4, "--streams 4 --concurrency 4 --rate 50 --env ALWAYS=reject");
    let started = Instant::now();
    broker.publish("t", 0..50);
    assert_eq!(broker.settled("h"), (0, 50));
    assert!(started.elapsed() >= Duration::from_millis(980));

    broker.run("handler deploy h --env ALWAYS=fine");
    let started = Instant::now();
    broker.run("dead redrive h");
    assert_eq!(broker.settled("h"), (50, 0));
    assert!(started.elapsed() >= Duration::from_millis(980));

    broker.run("handler deploy h --rate 0.001");
    broker.publish("t", 0..5);
    broker.run("handler deploy h --rate none");
    assert_eq!(broker.settled("h"), (55, 0));
    assert_has(&broker.refusal("handler deploy h --rate 0"), "a rate must be");
    assert_has(&broker.refusal("handler deploy h --concurrency 0"), "concurrency must be");
}
