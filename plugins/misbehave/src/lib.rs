//! The handler that the broker's tests deploy. It does what the first word of a message says, and
//! acks anything else. A message can have several such steps, with ` ; ` between them.
//!
//! `ALWAYS=text` makes it treat every message as if it were that text. `LOG=all` prints a line for
//! each call, and `LOG=first` for the first call on each partition.

mod reach;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::hint::black_box;
use std::time::Duration;

use verdict::plugin::types::Retry;
use verdict::plugin::{output, state};

wit_bindgen::generate!({ world: "handler", path: "../../wit" });

struct Misbehave;
export!(Misbehave);

thread_local! {
    static SEEN: RefCell<BTreeSet<u32>> = RefCell::default();
}

impl Guest for Misbehave {
    fn handle(message: Message) -> Verdict {
        let value = String::from_utf8_lossy(&message.value).into_owned();
        let first = SEEN.with_borrow_mut(|seen| seen.insert(message.partition));
        if std::env::var("LOG").is_ok_and(|log| log == "all" || first) {
            let Message { topic, partition, offset, attempt, .. } = &message;
            println!("{topic} {partition} {offset} {attempt} {value}");
        }

        let order = std::env::var("ALWAYS").unwrap_or(value);
        order.split(" ; ").find_map(|step| take(step, &message)).unwrap_or(Verdict::Ack)
    }
}

/// Returns a verdict if the step ends the call.
fn take(step: &str, message: &Message) -> Option<Verdict> {
    let (action, rest) = step.split_once(' ').unwrap_or((step, ""));
    let number = rest.split(' ').next().and_then(|word| word.parse().ok()).unwrap_or(u32::MAX);
    match action {
        // Until the given attempt, or for ever.
        "nack" if message.attempt < number => {
            return Some(Verdict::Nack(Retry { reason: "not yet".into(), after_ms: None }));
        }
        "trap" if message.attempt < number => panic!("told to trap"),
        "reject" => return Some(Verdict::Reject(rest.into())),
        "spin" => while black_box(true) {},
        "sleep" => std::thread::sleep(Duration::from_millis(number.into())),
        "recurse" => _ = recurse(0),
        "exit" => std::process::exit(0),
        "eat" => loop {
            leak(1 << 20);
        },
        "leak" => leak(number as usize),
        "flood" => (0..number).for_each(|_| eprintln!("{}", "x".repeat(100))),
        "describe" => return Some(Verdict::Reject(describe(message))),
        "explore" => return Some(Verdict::Reject(explore(rest))),
        "blurt" => {
            let value = std::env::var(rest).unwrap();
            println!("it is {value}");
            assert!(message.attempt > 1, "it is {value}");
            return Some(Verdict::Reject(format!("it is {value}")));
        }
        _ => {
            return reach::take(action, &rest.split(' ').collect::<Vec<_>>())
                .err()
                .map(Verdict::Reject);
        }
    }
    None
}

fn leak(bytes: usize) {
    std::mem::forget(black_box(vec![1_u8; bytes]));
}

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}

fn describe(message: &Message) -> String {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let Message { topic, partition, offset, attempt, timestamp_ms, tombstone, .. } = message;
    let key = message.key.as_deref().map(text);
    let headers: Vec<_> = message.headers.iter().map(|h| (&h.name, text(&h.value))).collect();
    format!("{topic} {partition} {offset} {attempt} {key:?} {tombstone} {headers:?} {timestamp_ms}")
}

/// Reports what it can reach, given a file and a socket address to try.
fn explore(targets: &str) -> String {
    let (file, address) = targets.split_once(' ').unwrap_or_default();
    let env: Vec<_> = std::env::vars().map(|(name, _)| name).collect();
    format!(
        "env={env:?} file={} tcp={} emit={} state={}",
        std::fs::read(file).is_ok(),
        std::net::TcpStream::connect(address).is_ok(),
        output::emit("out", None, b"", &[]).is_ok(),
        state::set(b"key", b"").is_ok(),
    )
}
