//! Handlers that misbehave, and the sandbox around them.

use std::net::TcpListener;

use serde_json::json;

use crate::harness::*;

/// One message that does `action`, between two good ones.
fn costs_only_that_message(action: &str, options: &str, reason: &str) {
    let broker = Broker::with_topic(1);
    broker.run("handler deploy other ack-all --topic t");
    broker.deploy(format!("--backoff 1ms {options}").trim());
    broker.publish("t", ["before", action, "after"]);

    assert_eq!(broker.settled("h"), (2, 1));
    assert_eq!(broker.settled("other"), (3, 0));
    let letter = broker.rows("dead list h").remove(0);
    assert_eq!((&letter["offset"], &letter["attempts"]), (&json!(1), &json!(5)));
    assert_has(text(&letter["reason"]), reason);
    let mut calls: Vec<_> =
        broker.calls("h").iter().map(|call| (call.offset, call.attempt)).collect();
    calls.dedup();
    assert_eq!(calls, [(0, 1), (1, 1), (1, 2), (1, 3), (1, 4), (1, 5), (2, 1)]);
    assert_eq!(broker.get("/v1/handlers/h")["state"], "running");
}

#[test]
fn a_trap_costs_only_its_message() {
    costs_only_that_message("trap", "", "told to trap");
}

#[test]
fn a_spin_costs_only_its_message() {
    costs_only_that_message("spin", "--timeout 500ms", "timed out after 500ms");
}

#[test]
fn a_sleep_inside_a_host_call_costs_only_its_message() {
    costs_only_that_message("sleep", "--timeout 500ms", "timed out after 500ms");
}

#[test]
fn eating_memory_costs_only_its_message() {
    costs_only_that_message("eat", "--memory 16MiB", "out of memory: the limit is 16.0 MiB");
}

#[test]
fn a_memory_eater_dies_although_its_stream_is_busy_with_another_partition() {
    let broker = Broker::with_topic(2);
    broker.feed("publish t --partition 0", "fine\neat\n");
    broker.feed("publish t --partition 1", "sleep 20\n".repeat(20_000));
    broker.deploy("--streams 1 --memory 8MiB --backoff 1ms");
    broker.await_count("h", "dead", 1);
}

#[test]
fn a_memory_eater_dies_although_it_meets_the_shared_budget_before_its_own_limit() {
    let broker = Broker::start_with("--plugin-memory 16MiB");
    broker.run("topic create t");
    broker.publish("t", ["eat"]);
    broker.run("handler deploy other ack-all --topic t --memory 16MiB --wait");
    broker.deploy("--memory 16MiB --backoff 1ms --wait");
    assert_has(text(&broker.rows("dead list h")[0]["reason"]), "over half of the 16.0 MiB");
}

#[test]
fn endless_recursion_costs_only_its_message() {
    costs_only_that_message("recurse", "", "call stack exhausted");
}

#[test]
fn exiting_costs_only_its_message() {
    costs_only_that_message("exit", "", "Exited");
}

#[test]
fn more_spinning_streams_than_cores_stall_neither_the_api_nor_another_handler() {
    let spinners = 2 * std::thread::available_parallelism().unwrap().get() as u64;
    let broker = Broker::with_topic(spinners as u32);
    broker.deploy(&format!("--streams {spinners} --timeout none"));
    broker.publish("t", vec!["spin"; spinners as usize]);
    broker.await_count("h", "unacknowledged", spinners);

    broker.run("handler deploy other ack-all --topic t");
    broker.publish("t", 0..1000);
    assert_eq!(broker.settled("other"), (1000 + spinners, 0));
    assert_eq!(broker.count("h", "unacknowledged"), spinners);

    // Calls that never end do not stand in the way of their fix either.
    broker.deploy("--env ALWAYS=ack");
    assert_eq!(broker.settled("h"), (1000 + spinners, 0));
}

#[test]
fn a_slow_call_does_not_keep_the_rest_of_its_batch_from_a_queues_other_streams() {
    let broker = Broker::start();
    broker.run("queue create q");
    broker.publish("q", (0..300).map(|n| if n == 150 { "sleep" } else { "fine" }));
    broker.run("handler deploy h misbehave.wasm --queue q --streams 2 --timeout none");
    broker.await_count("q", "acked", 299);
    assert_eq!(broker.count("q", "unacknowledged"), 1);
}

#[test]
fn a_deploy_that_traps_on_everything_is_suspended_and_a_good_one_finishes_its_backlog() {
    for (partitions, order) in [(1, "partition"), (4, "partition"), (2, "key"), (1, "none")] {
        let broker = Broker::with_topic(partitions);
        broker.publish_keyed("t", (0..200).map(|n| ((n % 3).to_string(), n.to_string())));
        broker
            .deploy(&format!("--env ALWAYS=trap --order {order} --backoff 1ms --max-backoff 20ms"));
        let state = || broker.get("/v1/handlers/h");
        let handler =
            until("it is suspended", || Some(state()).filter(|h| h["state"] == "suspended"));
        assert_has(text(&handler["problem"]), "told to trap");
        assert_has(&broker.run("handler list"), "suspended");
        assert_has(&broker.log(), "suspended after ten faults");

        // Were probes to cost attempts, this many would make dead letters.
        let last_line = || number(&broker.rows("handler logs h").pop().unwrap()["number"]);
        let suspended_at = last_line();
        until("it has been probed", || (last_line() > suspended_at + 1000).then_some(()));
        assert_eq!([broker.count("h", "acked"), broker.count("h", "dead")], [0, 0]);

        assert_has(&broker.deploy(""), "200 messages to run");
        assert_eq!(broker.settled("h"), (200, 0));
        assert_eq!(state()["state"], "running");
    }
}

#[test]
fn waiting_for_a_suspended_handler_fails_with_its_fault() {
    let broker = Broker::with_topic(1);
    broker.publish("t", ["trap"; 20]);
    let refusal = broker.refusal("handler deploy h misbehave.wasm --topic t --order none --wait");
    assert_has(&refusal, "h is suspended (wasm trap");
    assert_has(&refusal, "0 acked, 0 dead, 20 to go");
}

#[test]
fn a_leak_costs_no_attempt_whether_it_is_slow_or_quick() {
    let broker = Broker::with_topic(1);
    broker.deploy("--memory 8MiB --max-attempts 1");
    broker.publish("t", ["leak 100000"; 400].into_iter().chain(["leak 4000000"; 5]));
    assert_eq!(broker.settled("h"), (405, 0));
    assert_eq!(broker.called_offsets("h")[..400], (0..400).collect::<Vec<_>>());
}

#[test]
fn a_handler_waits_at_no_cost_while_another_holds_the_shared_memory() {
    let broker = Broker::start_with("--plugin-memory 32MiB");
    broker.run("topic create t");
    broker.run("topic create hoard");
    assert_has(
        &broker.refusal("handler deploy h ack-all --topic t"),
        "all plugins share (32.0 MiB)",
    );
    broker.deploy("--memory 32MiB --max-attempts 1");
    broker.run("handler deploy hoarder misbehave.wasm --topic hoard --memory 32MiB");
    broker.publish("hoard", ["leak 20000000"]);
    broker.await_count("hoarder", "acked", 1);

    broker.publish("t", ["leak 15000000"]);
    let problem = until("it is held up", || {
        broker.get("/v1/handlers/h")["problem"].as_str().map(String::from)
    });
    assert_has(&problem, "memory that all plugins share is used up");
    broker.run("handler delete hoarder");
    assert_eq!(broker.settled("h"), (1, 0));
}

#[test]
fn a_guest_reaches_no_file_socket_or_host_variable() {
    let broker = Broker::with_topic(1);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    broker.write("private.txt", "mine");
    let (file, address) =
        (broker.folder.path().join("private.txt"), listener.local_addr().unwrap());

    broker.run("handler deploy h misbehave.wasm --topic t --env TOKEN=hunter2");
    broker.publish("t", [format!("explore {} {address}", file.display())]);
    broker.settled("h");
    let report = r#"env=["TOKEN"] file=false tcp=false emit=false state=true"#;
    assert_eq!(broker.rows("dead list h")[0]["reason"], report);
    assert!(listener.accept().is_err());

    let shown = broker.run("handler describe h --json") + &broker.log();
    assert!(shown.contains("TOKEN") && !shown.contains("hunter2"));
}

#[test]
fn logs_name_the_message_show_backtraces_and_stay_bounded() {
    let broker = Broker::with_topic(1);
    broker.deploy("--backoff 1ms");
    broker.publish("t", ["fine", "trap 2"]);
    broker.settled("h");
    let logs = broker.run("handler logs h");
    assert_has(&logs, "t-0@1 stderr: told to trap");
    assert_has(&logs, "t-0@1 broker: error while executing at wasm backtrace");
    assert_has(&logs, "misbehave");

    broker.publish("t", ["flood 2000"; 30]);
    assert_eq!(broker.settled("h"), (32, 0));
    let lines = broker.rows("handler logs h");
    assert!(lines.iter().map(|line| text(&line["text"]).len()).sum::<usize>() < 1 << 20);
    assert_has(text(&lines.last().unwrap()["text"]), "more bytes that this call printed");
}
