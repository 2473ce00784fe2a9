//! Runs the examples of the README and the manual, so that they cannot rot.
//!
//! Each page gets a new broker. In a `console` block, the lines after a `$` command must be in its
//! output. In an `http` block, a request is followed by the fields that its answer must have.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

fn run_console(broker: &Broker, block: &str) {
    let path = format!(
        "{}:{}",
        Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    for example in format!("\n{block}").split("\n$ ").skip(1) {
        let (command, expected) = example.split_once('\n').unwrap_or((example, ""));
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).env("PATH", &path).env("VERDICT_URL", &broker.url);
        let output = shell.current_dir(broker.folder.path()).output().unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
        let printed = String::from_utf8(output.stdout).unwrap();
        expected.lines().for_each(|line| assert_has(&printed, line));
    }
}

/// A receipt is new every time, so the example's stands for the latest real one.
fn run_http(broker: &Broker, block: &str, receipt: &mut String) {
    let mut parts = block.split("\n\n");
    let request = parts.next().unwrap();
    let (request, body) = request.split_once('\n').unwrap_or((request, ""));
    let body = body.replace("RECEIPT", receipt);
    let (status, answer) = try_http(&broker.url, request, &[], body.as_bytes()).unwrap();
    assert!(status < 300, "{request}: {answer}");
    if let Some(latest) = answer["messages"][0]["receipt"].as_str() {
        *receipt = latest.into();
    }
    if let Some(expected) = parts.next() {
        let expected = serde_json::from_str(&expected.replace("RECEIPT", receipt)).unwrap();
        assert!(covers(&answer, &expected), "{request}: {answer}");
    }
}

fn covers(answer: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields.iter().all(|(name, value)| covers(&answer[name], value)),
        Value::Array(items) => items.iter().enumerate().all(|(at, item)| covers(&answer[at], item)),
        plain => answer == plain,
    }
}

#[test]
fn every_example_does_what_its_page_says() {
    let root = Path::new(ROOT);
    let bundled =
        fs::read_to_string(root.join("plugins/handlers/validate-json/src/lib.rs")).unwrap();
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut examples = 0;
    for page in pages.chain([root.join("README.md")]) {
        let (page, broker, mut receipt) =
            (fs::read_to_string(page).unwrap(), Broker::start(), String::new());
        for (language, block) in blocks(&page) {
            match language {
                "console" => run_console(&broker, block),
                "http" => run_http(&broker, block, &mut receipt),
                // The only Rust shown is a real plugin's, apart from where it finds the contract.
                "rust" => block
                    .lines()
                    .filter(|l| !l.contains("generate!"))
                    .for_each(|l| assert_has(&bundled, l)),
                _ => continue,
            }
            examples += 1;
        }
    }
    assert!(examples >= 8, "only {examples} examples were found");
}
