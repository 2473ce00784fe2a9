//! `verdict bench`: a broker's whole life in a child process, at its default settings, timed through
//! the same code as the commands that users type.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use indicatif::HumanCount;
use serde::Serialize;
use serde_json::{Value, json};
use ureq::http::Method;
use verdict_http::model::{
    Deploy, HandlerView, NewQueue, Order, PolicyOptions, QueueView, Replay, Size, Start,
    TopicOptions,
};
use verdict_node::Position;

use super::subscription::action_path;
use super::{deploy, publish};
use crate::client::{Client, path};
use crate::output::{Output, counted};
use crate::progress;
use crate::scratch::Scratch;

const NAME: &str = "bench";
const IDLE_TIME: Duration = Duration::from_secs(1);
const BARE_TIME: Duration = Duration::from_secs(1);
/// The JSON around a message's padding: a key of five digits and an id of ten.
const FRAME_BYTES: u64 = 42;

#[derive(clap::Args)]
pub struct Args {
    /// How many messages to publish and drain; they need about twice their size in free disk
    #[arg(long, value_name = "N", default_value_t = 20_000_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..10_000_000_000))]
    messages: u64,
    /// The size of each message
    #[arg(long, default_value = "100")]
    size: Size,
    #[arg(long, value_name = "N", default_value_t = 4)]
    partitions: u32,
    /// Give messages keys, of which there are 100,000
    #[arg(long)]
    keyed: bool,
    /// The handler to drain them through: a .wasm file or a bundled name
    #[arg(long, default_value = "ack-all")]
    plugin: String,
    /// The handler's order
    #[arg(long, default_value = "partition")]
    order: Order,
    /// Where to put the temporary data, and so which disk to measure
    #[arg(long, default_value = ".")]
    dir: PathBuf,
}

/// Memory and wake-ups are known only on Linux.
#[derive(Serialize)]
struct Figures {
    ready_ms: f64,
    idle_resident_bytes: Option<u64>,
    idle_wakeups_per_second: Option<u64>,
    publish_per_second: u64,
    backlog_anonymous_bytes: Option<u64>,
    restart_ms: f64,
    streams: u32,
    drain_per_second: u64,
    bare_calls_per_second: u64,
}

pub fn run(out: Output, args: Args) -> Result<()> {
    ensure!(args.size.0 >= FRAME_BYTES, "--size must be at least {FRAME_BYTES}");
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, whose figures say little");
    }
    let figures = measure(&args)?;
    if out.json {
        return out.done(&figures, "");
    }
    let known = |value: Option<String>| value.unwrap_or("not known on this system".into());
    let size = |bytes: Option<u64>| known(bytes.map(|bytes| ByteSize(bytes).to_string()));
    let rate = |per_second: u64| format!("{}/s", HumanCount(per_second));
    let share = 100 * figures.drain_per_second / figures.bare_calls_per_second.max(1);
    let (messages, partitions) =
        (counted(args.messages, "message"), counted(args.partitions.into(), "partition"));
    out.describe(&json!({
        "work": format!("{messages} of {}, {partitions}, {}", ByteSize(args.size.0), args.plugin),
        "ready after": format!("{:.0} ms", figures.ready_ms),
        "idle, resident": size(figures.idle_resident_bytes),
        "idle, wake-ups": known(figures.idle_wakeups_per_second.map(rate)),
        "publish, synced": rate(figures.publish_per_second),
        "backlog adds, anonymous": size(figures.backlog_anonymous_bytes),
        "restart after kill -9": format!("{:.0} ms", figures.restart_ms),
        "drain": format!("{} on {}", rate(figures.drain_per_second), counted(figures.streams.into(), "stream")),
        "bare call loop": format!("{}; the drain is {share}% of it", rate(figures.bare_calls_per_second)),
    }))
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed().as_secs_f64()))
}

fn measure(args: &Args) -> Result<Figures> {
    let code = deploy::code_of(&args.plugin)?;
    let scratch = Scratch::new(&args.dir)?;
    let start = || {
        let client = scratch.start()?;
        client.get::<Value>("/v1/broker").map(|_| client)
    };
    let (client, ready) = timed(start)?;
    let process = Process(scratch.process_id().unwrap_or_default());
    std::thread::sleep(IDLE_TIME / 4);
    let wakeups = process.wakeups();
    std::thread::sleep(IDLE_TIME);
    let idle_wakeups =
        process.wakeups().zip(wakeups).map(|(now, before)| now.saturating_sub(before));
    let (idle_resident, idle_anonymous) = (process.bytes("VmRSS"), process.bytes("RssAnon"));

    let topic = TopicOptions { partitions: Some(args.partitions), ..TopicOptions::default() };
    client.send::<Value>(Method::PUT, &path("topics", NAME), &topic)?;
    let queue = NewQueue { topics: vec![NAME.into()], ..NewQueue::default() };
    client.send::<Value>(Method::PUT, &path("queues", "backlog"), &queue)?;
    let file = scratch.folder.join("messages.jsonl");
    write_messages(&file, args)?;
    let key_field = args.keyed.then(|| "key".into());
    let input =
        publish::Args { topic: NAME.into(), file: Some(file), key_field, ..Default::default() };
    let (_, publishing) = timed(|| publish::publish_file(&client, &input))?;
    let backlog_anonymous = process.bytes("RssAnon").zip(idle_anonymous);

    scratch.kill();
    let (client, restart) = timed(start)?;
    let backlog = client.get::<QueueView>(&path("queues", "backlog"))?.counts.messages_ready;
    ensure!(backlog == args.messages, "{backlog} messages survived the restart");

    let streams = deploy_idle(&client, args)?;
    let ((), draining) = timed(|| drain(&client, args))?;
    scratch.kill();
    let _spinner = progress::spinner("calling the handler in a bare loop");
    let bare =
        verdict_runtime::bare_call_rate(&code, &message(0, args), streams as usize, BARE_TIME)?;
    Ok(Figures {
        ready_ms: ready * 1000.0,
        idle_resident_bytes: idle_resident,
        idle_wakeups_per_second: idle_wakeups,
        publish_per_second: (args.messages as f64 / publishing) as u64,
        backlog_anonymous_bytes: backlog_anonymous.map(|(now, idle)| now.saturating_sub(idle)),
        restart_ms: restart * 1000.0,
        streams,
        drain_per_second: (args.messages as f64 / draining) as u64,
        bare_calls_per_second: bare as u64,
    })
}

fn message(id: u64, args: &Args) -> Vec<u8> {
    let mut json =
        format!(r#"{{"key":"{:05}","id":"{id:010}","pad":""#, id * 7919 % 100_000).into_bytes();
    json.resize(args.size.0 as usize - 2, b'x');
    json.extend(br#""}"#);
    json
}

fn write_messages(path: &Path, args: &Args) -> Result<()> {
    let _spinner = progress::spinner("writing the input file");
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    for id in 0..args.messages {
        file.write_all(&message(id, args))?;
        file.write_all(b"\n")?;
    }
    // Or writing it back would compete with the broker for the disk.
    Ok(file.into_inner()?.sync_all()?)
}

/// Deploys the handler with nothing to do yet, so that compiling is not timed. Returns its streams.
fn deploy_idle(client: &Client, args: &Args) -> Result<u32> {
    let policy = PolicyOptions { order: Some(args.order), ..PolicyOptions::default() };
    let (topics, from) = (vec![NAME.into()], Some(Start(Position::Latest)));
    deploy::deploy(
        client,
        NAME,
        &Deploy { topics, from, policy, ..deploy::request_for(&args.plugin)? },
    )?;
    Ok(client.get::<HandlerView>(&path("handlers", NAME))?.run.streams.unwrap_or(1))
}

/// Sets the handler on the whole topic, and returns when the last verdict is durable.
fn drain(client: &Client, args: &Args) -> Result<()> {
    let replay = Replay { from: Start(Position::Earliest) };
    client.send::<Value>(Method::POST, &action_path(NAME, "replay"), &replay)?;
    let counts = progress::await_settled(client, NAME)?;
    let settled = counts.messages_acked + counts.messages_dead;
    ensure!(settled == args.messages, "{settled} messages were settled");
    Ok(())
}

struct Process(u32);

fn status_field(status: &Path, field: &str) -> Option<u64> {
    let status = fs::read_to_string(status).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    line.split_whitespace().next()?.parse().ok()
}

impl Process {
    fn bytes(&self, field: &str) -> Option<u64> {
        status_field(format!("/proc/{}/status", self.0).as_ref(), field).map(|kib| kib << 10)
    }

    /// How often its threads have gone to sleep, each of which followed a wake-up.
    fn wakeups(&self) -> Option<u64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0)).ok()?.flatten();
        threads
            .map(|thread| status_field(&thread.path().join("status"), "voluntary_ctxt_switches"))
            .sum()
    }
}
