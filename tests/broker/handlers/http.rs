//! `wasi:http`, against servers on loopback.

use std::time::Duration;

use super::endpoint::*;
use super::*;

fn answering(body: &'static str) -> Endpoint {
    Endpoint::start(move |_| response(200, "", body))
}

#[test]
fn it_calls_a_granted_host_over_one_connection() {
    let endpoint = answering("hello");
    let broker = with_handler(1, &format!("--allow-http {}", endpoint.address()));
    broker.publish("t", (0..3).map(|n| format!("fetch http://{}/{n}?q", endpoint.address())));
    broker.settled("h");
    assert_eq!(values(&broker, "out"), "hello hello hello");
    let last = endpoint.requests().remove(2);
    assert_eq!(
        (&*last.path, &last.headers["host"], last.connection),
        ("/2?q", &endpoint.address(), 0)
    );
}

#[test]
fn it_reaches_no_other_host_or_port_even_by_redirect() {
    let secret = answering("secret");
    let (address, port) = (secret.address(), secret.port);
    let location = format!("location: http://{address}/\r\n");
    let granted = Endpoint::start(move |_| response(302, &location, ""));

    let broker = with_handler(1, "");
    assert_has(
        &refusal_of(&broker, &format!("fetch http://{}/", granted.address())),
        "HttpRequestDenied",
    );
    broker.run(&format!(
        "handler deploy h --allow-http {} --allow-http localhost",
        granted.address()
    ));
    for authority in [
        &address,
        &format!("localhost:{port}"),
        &format!("{}@{address}", granted.address()),
        &granted.address(),
    ] {
        assert_has(
            &refusal_of(&broker, &format!("fetch http://{authority}/")),
            "HttpRequestDenied",
        );
    }
    assert_has(
        &broker.run("handler logs h"),
        &format!("may not call {address}; deploy it with --allow-http"),
    );
    assert_eq!((granted.requests().len(), secret.requests().len()), (1, 0));
    assert_has(
        &broker.refusal("handler deploy h --allow-http https://localhost/x"),
        "is not HOST[:PORT]",
    );
}

#[test]
fn a_pattern_never_reaches_this_machine() {
    let endpoint = answering("secret");
    let port = endpoint.port;
    let broker = with_handler(1, &format!("--allow-http localhost:{port}"));
    broker.publish("t", [format!("fetch http://localhost:{port}/")]);
    assert_eq!(broker.settled("h"), (1, 0));

    broker.run("handler deploy h --allow-http *:*");
    for host in ["localhost", "127.0.0.1", "2130706433", "[::ffff:127.0.0.1]"] {
        assert_has(
            &refusal_of(&broker, &format!("fetch http://{host}:{port}/")),
            "DestinationIpProhibited",
        );
    }
    assert_eq!(endpoint.requests().len(), 1);
}

#[test]
fn https_needs_a_trusted_certificate_for_the_hosts_name() {
    let (trusted, certificate) = Endpoint::start_tls(|_| response(200, "", "private"));
    let (stranger, _) = Endpoint::start_tls(|_| response(200, "", ""));
    let mut broker = with_handler(1, "--allow-http localhost:* --allow-http 127.0.0.1:*");
    broker.write(CERTIFICATES, certificate);
    broker.crash_and_restart();
    broker.publish("t", [format!("fetch https://localhost:{}/", trusted.port)]);
    assert_eq!((broker.settled("h"), values(&broker, "out")), ((1, 0), "private".into()));
    for authority in [format!("localhost:{}", stranger.port), trusted.address()] {
        assert_has(
            &refusal_of(&broker, &format!("fetch https://{authority}/")),
            "TlsCertificateError",
        );
    }
}

#[test]
fn a_server_that_stalls_meets_the_calls_time_out_or_the_requests() {
    let endpoint = Endpoint::start(|request| match &*request.path {
        "/body" => response(200, "", "whole").replace("whole", "wh"),
        _ => String::new(),
    });
    let address = endpoint.address();
    let broker =
        with_handler(1, &format!("--allow-http {address} --timeout 300ms --max-attempts 1"));
    for path in ["head", "body"] {
        assert_has(
            &refusal_of(&broker, &format!("fetch http://{address}/{path}")),
            "timed out after 300ms",
        );
    }
    broker.run("handler deploy h --timeout 1m");
    assert_has(
        &refusal_of(&broker, &format!("fetch http://{address}/head 50")),
        "ConnectionReadTimeout",
    );
    assert_has(&refusal_of(&broker, &format!("fetch http://{address}/body 500")), "cut short");
}

#[test]
fn responses_that_are_never_read_meet_a_limit() {
    let endpoint = answering("unread");
    let broker = with_handler(1, &format!("--allow-http {}", endpoint.address()));
    assert_has(
        &refusal_of(&broker, &format!("hoard http://{}/", endpoint.address())),
        "ConnectionLimitReached",
    );
    broker.publish("t", [format!("fetch http://{}/", endpoint.address())]);
    assert_eq!(broker.settled("h"), (1, 0));
}

#[test]
fn requests_that_are_never_sent_count_against_its_memory() {
    let broker = with_handler(1, "--max-attempts 1");
    assert_has(&refusal_of(&broker, "hoard-methods 1000000"), "a bad method");
    assert_has(&refusal_of(&broker, "hoard-methods 10"), "too many WASI resources");
}

#[test]
fn a_handler_that_may_call_http_must_say_what_becomes_of_a_backlog() {
    let broker = Broker::with_topic(1);
    broker.publish("t", 0..3);
    let deploy = "handler deploy h ack-all --topic t --allow-http localhost:1";
    assert_has(&broker.refusal(deploy), "already has messages (3); give --from earliest");
    assert_has(&broker.run(&format!("{deploy} --from earliest")), "3 messages to run");
    broker.run(deploy);
}

#[test]
fn a_crash_repeats_only_the_requests_that_were_in_progress() {
    let endpoint = Endpoint::start(|_| {
        std::thread::sleep(Duration::from_millis(2));
        response(200, "", "")
    });
    let address = endpoint.address();
    let mut broker =
        with_handler(1, &format!("--allow-http {address} --order none --concurrency 4"));
    broker.publish("t", (0..1500).map(|n| format!("fetch http://{address}/{n}")));
    until("it is under way", || (endpoint.requests().len() > 100).then_some(()));
    broker.crash_and_restart();
    assert_eq!(broker.settled("h"), (1500, 0));
    assert!((1500..=1504).contains(&endpoint.requests().len()), "{}", endpoint.requests().len());
}
