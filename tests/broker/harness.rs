//! A broker in a child process, on a free loopback port, with a folder of its own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_verdict");
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// A file in a broker's folder, with the only certificates that its handlers trust.
pub const CERTIFICATES: &str = "trusted.pem";
/// Only a test that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Broker {
    process: Child,
    pub options: Vec<String>,
    pub url: String,
    /// The AMQP listener's host and port.
    pub amqp: String,
    /// The same for Kafka.
    pub kafka: String,
    pub folder: TempDir,
}

/// One call that the test handler logged.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub topic: String,
    pub partition: u64,
    pub offset: u64,
    pub attempt: u64,
    pub value: String,
}

pub fn component(name: &str) -> PathBuf {
    Path::new(ROOT).join(format!("plugins/dist/{name}.wasm"))
}

pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A number from the environment, for longer runs.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// One field of each row.
pub fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// The status and the JSON body, or `None` if the broker did not answer.
pub fn try_http(
    url: &str,
    request: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Option<(u16, Value)> {
    let (method, path) = request.split_once(' ').unwrap();
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let agent = ureq::Agent::from(config.timeout_global(Some(PATIENCE)).build());
    let request = ureq::http::Request::builder().method(method).uri(format!("{url}{path}"));
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let mut response = agent.run(request.body(body).unwrap()).ok()?;
    let body = response.body_mut().with_config().read_to_vec().ok()?;
    Some((response.status().as_u16(), serde_json::from_slice(&body).unwrap_or_default()))
}

/// Returns the process, its URL, and its AMQP and Kafka addresses. It gets as few file handles as is usual.
fn serve(folder: &Path, options: &[String]) -> (Child, String, String, String) {
    let log =
        fs::File::options().create(true).append(true).open(folder.join("broker.log")).unwrap();
    let mut serve = Command::new("sh");
    serve.args(["-c", r#"ulimit -n 1024 && exec "$@""#, "sh", BINARY, "serve"]);
    serve
        .args(["--http", "127.0.0.1:0", "--amqp", "127.0.0.1:0"])
        .env("VERDICT_KAFKA", "127.0.0.1:0")
        .env("SSL_CERT_FILE", CERTIFICATES)
        .env_remove("SSL_CERT_DIR")
        .args(options)
        .current_dir(folder);
    let mut process = serve.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let mut address = || {
        lines
            .next()
            .expect("the broker did not start")
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap()
            .to_owned()
    };
    (process, format!("http://{}", address()), address(), address())
}

impl Broker {
    pub fn start() -> Broker {
        Broker::start_with("")
    }

    pub fn start_with(options: &str) -> Broker {
        let folder = tempfile::tempdir().unwrap();
        fs::copy(component("misbehave"), folder.path().join("misbehave.wasm")).unwrap();
        let options: Vec<_> = options.split_whitespace().map(String::from).collect();
        let (process, url, amqp, kafka) = serve(folder.path(), &options);
        Broker { process, options, url, amqp, kafka, folder }
    }

    /// A broker with the topic "t".
    pub fn with_topic(partitions: u32) -> Broker {
        let broker = Broker::start();
        broker.run(&format!("topic create t --partitions {partitions}"));
        broker
    }

    pub fn anonymous_mib(&self) -> u64 {
        self.memory_mib("RssAnon:")
    }

    pub fn peak_resident_mib(&self) -> u64 {
        self.memory_mib("VmHWM:")
    }

    fn memory_mib(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kib = status.split_whitespace().skip_while(|word| *word != field).nth(1);
        kib.unwrap().parse::<u64>().unwrap() >> 10
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn terminate(&mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        self.exit_status()
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        until("the broker exits", || self.process.try_wait().unwrap())
    }

    /// Starts it again after `kill` or `terminate`.
    pub fn revive(&mut self) {
        (self.process, self.url, self.amqp, self.kafka) = serve(self.folder.path(), &self.options);
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.revive();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("broker.log")).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join(name), contents).unwrap();
    }

    /// The files in the data folder whose paths end like this, sorted.
    pub fn data_files(&self, ending: &str) -> Vec<PathBuf> {
        let (mut files, mut folders) = (Vec::new(), vec![self.folder.path().join("verdict-data")]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path()) {
                if path.is_dir() { folders.push(path) } else { files.push(path) }
            }
        }
        files.retain(|path| path.to_str().unwrap().ends_with(ending));
        files.sort();
        files
    }

    /// `verdict` with these arguments, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(arguments.split(' '))
            .env("VERDICT_URL", &self.url)
            .env("VERDICT_AMQP", "127.0.0.1:0")
            .env("VERDICT_KAFKA", "127.0.0.1:0");
        command.current_dir(self.folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    fn output(&self, arguments: &str, input: &[u8]) -> Output {
        let mut child = self.command(arguments).stderr(Stdio::piped()).spawn().unwrap();
        // The command may refuse before it has read everything.
        let _ = child.stdin.take().unwrap().write_all(input);
        child.wait_with_output().unwrap()
    }

    #[track_caller]
    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> String {
        let Output { status, stdout, stderr } = self.output(arguments, input.as_ref());
        assert!(status.success(), "verdict {arguments}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        self.feed(arguments, "")
    }

    /// Runs a command that must fail, and returns what it said.
    #[track_caller]
    pub fn refusal(&self, arguments: &str) -> String {
        let output = self.output(arguments, &[]);
        assert!(!output.status.success(), "verdict {arguments} succeeded");
        String::from_utf8(output.stderr).unwrap()
    }

    #[track_caller]
    pub fn rows(&self, arguments: &str) -> Vec<Value> {
        let lines = self.run(&format!("{arguments} --json"));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// `request` is a method and a path.
    pub fn http(&self, request: &str, body: Value) -> (u16, Value) {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        try_http(&self.url, request, &[], body.as_bytes()).expect("the broker did not answer")
    }

    #[track_caller]
    pub fn ok(&self, request: &str, body: Value) -> Value {
        let (status, answer) = self.http(request, body);
        assert!(status < 300, "{request}: {status} {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null)
    }

    pub fn publish<T: ToString>(&self, topic: &str, values: impl IntoIterator<Item = T>) {
        let lines: String = values.into_iter().map(|value| value.to_string() + "\n").collect();
        self.feed(&format!("publish {topic}"), lines);
    }

    pub fn publish_keyed(&self, topic: &str, messages: impl IntoIterator<Item = (String, String)>) {
        let line = |(key, value)| format!("{}\n", json!({ "key": key, "value": value }));
        let lines: String = messages.into_iter().map(line).collect();
        self.feed(&format!("publish {topic} --format messages"), lines);
    }

    /// Deploys the test handler as "h" on the topic "t", logging every call.
    #[track_caller]
    pub fn deploy(&self, options: &str) -> String {
        self.run(
            format!("handler deploy h misbehave.wasm --topic t --env LOG=all {options}").trim(),
        )
    }

    pub fn count(&self, subscription: &str, state: &str) -> u64 {
        number(&self.get(&format!("/v1/queues/{subscription}"))[format!("messages_{state}")])
    }

    pub fn await_count(&self, subscription: &str, state: &str, count: u64) {
        let what = format!("{subscription} has {count} {state}");
        until(&what, || (self.count(subscription, state) == count).then_some(()));
    }

    /// Waits until nothing is unsettled, and returns how many are acked and dead.
    pub fn settled(&self, subscription: &str) -> (u64, u64) {
        until(&format!("{subscription} has settled everything"), || {
            let queue = self.get(&format!("/v1/queues/{subscription}"));
            let count = |state| number(&queue[format!("messages_{state}")]);
            let open = ["ready", "unacknowledged", "delayed", "blocked"].map(count);
            (open == [0; 4]).then(|| (count("acked"), count("dead")))
        })
    }

    pub fn calls(&self, handler: &str) -> Vec<Call> {
        let lines = self.get(&format!("/v1/handlers/{handler}/logs"));
        let printed = lines.as_array().unwrap().iter().filter(|line| line["source"] == "stdout");
        let parse = |line: &Value| {
            let words: Vec<_> = text(&line["text"]).splitn(5, ' ').collect();
            let [partition, offset, attempt] = [1, 2, 3].map(|at| words[at].parse().unwrap());
            Call { topic: words[0].into(), partition, offset, attempt, value: words[4].into() }
        };
        printed.map(parse).collect()
    }

    pub fn called_offsets(&self, handler: &str) -> Vec<u64> {
        self.calls(handler).iter().map(|call| call.offset).collect()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("The broker's log:\n{}", self.log());
        }
    }
}
