//! Showing what a handler did with each sample message, and whether that was expected.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};
use verdict_http::model::{insert_bytes, source_name};
use verdict_node::rules::{StateWrite, Verdict};
use verdict_node::{Address, Emit};
use verdict_runtime::Tried;

use crate::output::{Output, counted, printable, shortened};

const VALUE_CHARS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Expected {
    Ack,
    Nack,
    Reject,
    /// A trap, a time-out or running out of memory
    Fault,
}

pub struct Report {
    out: Output,
    verdicts: Vec<Expected>,
    time: Duration,
    surprises: u64,
}

impl Expected {
    fn name(self) -> &'static str {
        ["ack", "nack", "reject", "fault"][self as usize]
    }
}

fn text(bytes: &[u8]) -> String {
    shortened(String::from_utf8_lossy(bytes).into_owned(), VALUE_CHARS)
}

/// As JSON, and as a line of text.
fn describe_emit(Emit { to, value, headers }: &Emit) -> (Value, String) {
    let (mut json, mut line) = match to {
        Address::Topic { name, key } => {
            let mut json = json!({ "topic": name });
            insert_bytes(&mut json, "key", key.as_deref());
            let key = key.as_ref().map(|key| format!(", key {}", text(key)));
            (json, format!("emit to {name}{}", key.unwrap_or_default()))
        }
        Address::Exchange { name, routing_key } => (
            json!({ "exchange": name, "routing_key": routing_key }),
            format!("route through {name:?} to {routing_key}"),
        ),
    };
    insert_bytes(&mut json, "value", Some(value));
    let headers = headers.iter().map(|(name, value)| {
        line += &format!(", {name}={}", text(value));
        let mut header = json!({ "name": name });
        insert_bytes(&mut header, "value", Some(value));
        header
    });
    json["headers"] = headers.collect();
    (json, format!("{line}: {}", text(value)))
}

fn describe_write((key, write): &(Vec<u8>, StateWrite)) -> (Value, String) {
    let (mut json, value) = (json!({}), write.entry.as_ref().map(|entry| entry.key_and_value().1));
    insert_bytes(&mut json, "key", Some(key));
    insert_bytes(&mut json, "value", value);
    let key = text(key);
    (json, value.map_or(format!("delete {key}"), |value| format!("set {key}: {}", text(value))))
}

impl Report {
    pub fn new(out: Output) -> Report {
        Report { out, verdicts: Vec::new(), time: Duration::ZERO, surprises: 0 }
    }

    pub fn calls(&self) -> u64 {
        self.verdicts.len() as u64
    }

    pub fn add(&mut self, line: u64, tried: &Tried, expected: Option<Expected>) -> Result<()> {
        let (verdict, reason, after) = match &tried.verdict {
            Verdict::Ack => (Expected::Ack, None, None),
            Verdict::Nack { reason, after } => (Expected::Nack, Some(reason), *after),
            Verdict::Reject(reason) => (Expected::Reject, Some(reason), None),
            Verdict::Fault(reason) => (Expected::Fault, Some(reason), None),
        };
        // With nothing expected, only a fault is a surprise.
        let surprising =
            expected.map_or(verdict == Expected::Fault, |expected| expected != verdict);
        self.surprises += u64::from(surprising);
        self.verdicts.push(verdict);
        self.time += tried.time;

        let (emits, emit_lines): (Vec<_>, Vec<_>) = tried.emits.iter().map(describe_emit).unzip();
        let (state, state_lines): (Vec<_>, Vec<_>) =
            tried.writes.iter().map(describe_write).unzip();
        let logs = tried
            .lines
            .iter()
            .flat_map(|(origin, text)| text.lines().map(|text| (source_name(*origin), text)));
        let logs = logs.filter(|(_, text)| !text.is_empty()).collect_vec();
        let json = json!({
            "line": line,
            "verdict": verdict,
            "expected": expected,
            "reason": reason,
            "after_ms": after.map(|after| after.as_millis() as u64),
            "microseconds": tried.time.as_micros() as u64,
            "emits": emits,
            "state": state,
            "logs": logs.iter().map(|(source, text)| json!({ "source": source, "text": text })).collect_vec(),
        });
        let mut head = format!("line {line}: {} in {:.1?}", verdict.name(), tried.time);
        head.extend(after.map(|after| format!(", to retry after {after:?}")));
        head.extend(
            expected
                .filter(|_| surprising)
                .map(|expected| format!(", BUT {} WAS EXPECTED", expected.name())),
        );
        head.extend(reason.map(|reason| format!(": {reason}")));
        self.out.done(&json, head)?;

        let logs = logs.into_iter().map(|(source, text)| format!("{source}: {text}"));
        for detail in logs.chain(emit_lines).chain(state_lines).filter(|_| !self.out.json) {
            writeln!(io::stdout(), "    {}", printable(&detail))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let calls = counted(self.calls(), "message");
        if !self.out.json {
            let tally = self.verdicts.iter().sorted().dedup_with_count();
            let tally =
                tally.map(|(count, verdict)| counted(count as u64, verdict.name())).join(", ");
            writeln!(io::stdout(), "{calls} in {:.1?}: {tally}", self.time)?;
        }
        ensure!(
            self.surprises == 0,
            "{} of {calls} did not get the expected verdict",
            self.surprises
        );
        Ok(())
    }
}
