//! kill -9 and SIGTERM. `VERDICT_TEST_KILLS` sets how many kills the history has, and
//! `VERDICT_TEST_SEED` their timing.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

const PARTITIONS: usize = 3;
const BATCH: u64 = 200;

/// The test handler rejects one in 50, nacks another once, and acks the rest.
fn value_of(id: u64) -> String {
    let action = match id % 50 {
        7 => "reject",
        23 => "nack 2",
        _ => "fine",
    };
    format!("{action} {id}")
}

fn id_of(value: &Value) -> u64 {
    text(value).rsplit(' ').next().unwrap().parse().unwrap()
}

/// Publishes until the broker dies. Returns the ids confirmed, and the first id that was not sent.
fn publish_until_killed(url: &str, mut next: u64) -> (Vec<u64>, u64) {
    let mut confirmed = Vec::new();
    loop {
        let ids = next..next + BATCH;
        next = ids.end;
        let lines: String = ids.clone().map(|id| value_of(id) + "\n").collect();
        let Some((status, _)) = try_http(url, "POST /v1/topics/t/lines", &[], lines.as_bytes())
        else {
            return (confirmed, next);
        };
        assert_eq!(status, 200);
        confirmed.extend(ids);
    }
}

/// Leases and acks until the broker dies, checking that nothing whose ack was confirmed comes back.
fn consume_until_killed(url: &str, acked: &mut BTreeSet<u64>) -> Option<()> {
    let post = |action: &str, body: Value| {
        try_http(url, &format!("POST /v1/queues/q/{action}"), &[], body.to_string().as_bytes())
    };
    loop {
        let (_, leased) = post("lease", json!({ "max": 500, "wait": "1s", "lease": "10m" }))?;
        let messages = leased["messages"].as_array().unwrap();
        let ids: Vec<_> = messages.iter().map(|message| id_of(&message["value"])).collect();
        assert!(ids.iter().all(|id| !acked.contains(id)), "an acked message came back");
        let (_, answer) = post("ack", json!({ "receipts": column(messages, "receipt") }))?;
        assert_eq!(answer["settled"], ids.len());
        acked.extend(ids);
    }
}

/// For each partition, the offset before which the handler's verdicts are committed.
fn committed(broker: &Broker) -> Vec<u64> {
    let handler = broker.get("/v1/handlers/h");
    let partitions = handler["partitions"].as_array().unwrap().iter();
    partitions.map(|p| number(&p["end_offset"]) - number(&p["lag"])).collect()
}

#[test]
fn kills_under_load_lose_nothing_confirmed_and_bring_back_nothing_acked() {
    let mut rng = fastrand::Rng::with_seed(setting("VERDICT_TEST_SEED", 1));
    let mut broker = Broker::start();
    broker.run(&format!("topic create t --partitions {PARTITIONS} --segment-bytes 20KiB"));
    broker.run("queue create q --topic t");
    broker.run("handler deploy h misbehave.wasm --topic t --env LOG=first --backoff 1ms");

    let (mut confirmed, mut next, mut acked) = (Vec::new(), 0, BTreeSet::new());
    let (mut floor, mut resumed) = (vec![0; PARTITIONS], 0);
    for _ in 0..setting("VERDICT_TEST_KILLS", 12) {
        let (url, first) = (broker.url.clone(), next);
        thread::scope(|scope| {
            let publisher = scope.spawn(|| publish_until_killed(&url, first));
            scope.spawn(|| consume_until_killed(&url, &mut acked));
            // Now and then it dies while it is still starting its handler and checkpointing.
            let longest = if rng.u32(0..4) == 0 { 20 } else { 600 };
            thread::sleep(Duration::from_millis(rng.u64(0..longest)));
            let (calls, now_committed) = (broker.calls("h"), committed(&broker));
            broker.kill();

            for call in calls {
                assert!(
                    call.offset >= floor[call.partition as usize],
                    "{call:?} ran after its commit"
                );
                resumed += u64::from(call.offset > 0);
            }
            assert!(now_committed.iter().zip(&floor).all(|(now, before)| now >= before));
            floor = now_committed;
            let (newly_confirmed, unsent) = publisher.join().unwrap();
            confirmed.extend(newly_confirmed);
            next = unsent;
        });
        broker.revive();
    }
    assert!(resumed > 0 && !acked.is_empty(), "the kills never met any load");

    let mut stored = BTreeMap::<u64, Vec<u64>>::new();
    for message in broker.rows("fetch t") {
        let ids = stored.entry(number(&message["partition"])).or_default();
        assert_eq!(message["offset"], ids.len());
        assert!(ids.last() < Some(&id_of(&message["value"])), "{message} is out of order");
        ids.push(id_of(&message["value"]));
    }
    let all: BTreeSet<u64> = stored.values().flatten().copied().collect();
    assert_eq!(all.len(), stored.values().map(Vec::len).sum::<usize>(), "a message is there twice");
    assert!(confirmed.iter().all(|id| all.contains(id)), "a confirmed message is lost");

    let rejected: Vec<_> = all.iter().copied().filter(|id| id % 50 == 7).collect();
    assert_eq!(broker.settled("h"), ((all.len() - rejected.len()) as u64, rejected.len() as u64));
    let mut dead: Vec<_> = broker.rows("dead list h").iter().map(|l| id_of(&l["value"])).collect();
    dead.sort();
    assert_eq!(dead, rejected);
    assert!(broker.count("q", "acked") >= acked.len() as u64);
    assert_eq!(broker.count("q", "acked") + broker.count("q", "ready"), all.len() as u64);
    println!("{} confirmed, {} stored, {} acked by pull", confirmed.len(), all.len(), acked.len());
}

#[test]
fn sigterm_under_load_is_clean_and_runs_nothing_twice() {
    let mut broker = Broker::with_topic(1);
    broker.publish("t", ["sleep 5"; 2000]);
    broker.deploy("");
    until("the handler is at work", || (broker.count("h", "acked") > 0).then_some(()));
    let ran = broker.called_offsets("h").len() as u64;

    assert!(broker.terminate().success());
    assert_has(&broker.log(), "stopped cleanly");
    broker.revive();
    assert_eq!(broker.log().matches("replayed=0").count(), 2);
    let first = until("the handler goes on", || broker.calls("h").first().cloned());
    assert!(first.offset >= ran && first.attempt == 1, "{first:?} after {ran}");
}

#[test]
fn sigterm_does_not_wait_for_a_call_that_never_ends_or_for_a_long_poll() {
    let mut broker = Broker::with_topic(1);
    broker.run("queue create q");
    broker.publish("t", ["spin"]);
    broker.deploy("--timeout none");
    broker.await_count("h", "unacknowledged", 1);
    let url = broker.url.clone();
    let poll =
        thread::spawn(move || try_http(&url, "POST /v1/queues/q/lease", &[], br#"{"wait":"5m"}"#));
    until("the poll waits", || (broker.get("/v1/queues/q")["consumers"] == 1).then_some(()));

    assert!(broker.terminate().success());
    assert_eq!(poll.join().unwrap().unwrap().1["code"], "stopping");
    broker.revive();
    broker.deploy("--env ALWAYS=ack");
    assert_eq!(broker.settled("h"), (1, 0));
    assert_eq!(broker.calls("h").last().unwrap().attempt, 1);
}

#[test]
fn deployments_attempts_and_dead_letters_survive_a_crash() {
    let mut broker = Broker::with_topic(1);
    broker.deploy("--order none --backoff 1h --timeout 7s --assignor range");
    broker.publish("t", ["nack", "reject no", "fine"]);
    broker.await_count("h", "acked", 1);
    let look = |broker: &Broker| {
        let mut handler = until("the handler runs", || {
            Some(broker.get("/v1/handlers/h")).filter(|handler| handler["state"] == "running")
        });
        handler["partitions"][0]["owner"].take();
        (handler, broker.rows("dead list h"))
    };
    let before = look(&broker);
    assert_eq!(before.0["retrying"][0]["attempts"], 1);

    broker.crash_and_restart();
    assert_eq!(look(&broker), before);
    assert!(broker.terminate().success());
    broker.revive();
    assert_eq!(look(&broker), before);
    broker.publish("t", ["after"]);
    broker.await_count("h", "acked", 2);
    assert_eq!(broker.called_offsets("h"), [3]);
}

#[test]
fn compiled_code_is_reused_after_a_restart_and_remade_if_it_is_damaged() {
    let mut broker = Broker::with_topic(1);
    broker.run("handler deploy h ack-all --topic t");
    let files = broker.data_files(".cwasm");
    let written =
        || files.iter().map(|f| f.metadata().unwrap().modified().unwrap()).collect::<Vec<_>>();
    let first_written = written();
    assert_eq!(files.len(), 2, "the handler and its assignor");

    for (acked, damage) in [(1, false), (2, true)] {
        broker.kill();
        for file in files.iter().filter(|_| damage) {
            let mut code = std::fs::read(file).unwrap();
            code[5000..6000].fill(0xcc);
            std::fs::write(file, code).unwrap();
        }
        broker.revive();
        broker.publish("t", ["x"]);
        broker.await_count("h", "acked", acked);
        assert_eq!(written() == first_written, !damage);
        assert_eq!(broker.log().contains("ignoring damaged compiled code"), damage);
    }
}
