//! `verdict plugin test`

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;
use verdict_http::model::{GrantOptions, Limit, LineFormat, Size, Span, each_message};
use verdict_node::rules::{Deployment, Plugin, Source};
use verdict_runtime::{Sample, Trial, TrialMember, TrialPartition};

use super::report::{Expected, Report};
use crate::commands::deploy::{Env, code_of};
use crate::output::{Output, counted};
use crate::progress;

/// As a broker has it by default.
const MAX_MESSAGE_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
#[command(
    after_help = "With neither --allow-emit nor --allow-route, a handler may emit anywhere: \
    emits are only shown. Its HTTP requests are real."
)]
pub struct Args {
    /// A .wasm component, or a bundled handler
    plugin: String,
    /// A message a line, or `-` for standard input. For an assignor, a group in JSON
    file: PathBuf,
    /// Fail unless these are the verdicts: one for each message, or one for all
    #[arg(long, value_name = "VERDICT,...", value_delimiter = ',')]
    expect: Vec<Expected>,
    /// What a line is
    #[arg(long, default_value = "values")]
    format: LineFormat,
    /// Take each message's key from this field of its JSON
    #[arg(long, value_name = "FIELD")]
    key_field: Option<String>,
    /// The topic that the messages seem to come from
    #[arg(long, default_value = "test")]
    topic: String,
    /// Which delivery of each message this seems to be
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    attempt: u32,
    /// The longest that one call may take, or `none` [default: 30s]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Limit<Span>>,
    /// The most memory that the instance may use [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    #[command(flatten)]
    env: Env,
    #[command(flatten)]
    allow: GrantOptions,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    members: Vec<Member>,
    partitions: Vec<Partition>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Member {
    id: String,
    topics: Vec<String>,
    #[serde(default)]
    labels: std::collections::BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Partition {
    topic: String,
    id: u32,
    #[serde(default)]
    lag: u64,
    #[serde(default)]
    rate: f64,
    /// A member's id.
    owner: Option<String>,
}

pub fn run(out: Output, args: Args) -> Result<()> {
    let (input, code) = (read(&args.file)?, code_of(&args.plugin)?);
    let plugin = Plugin { name: args.plugin.clone(), hash: String::new() };
    let mut deployment = Deployment::new(plugin, Source::Queue(args.topic.clone()));
    deployment.env = args.env.variables()?.unwrap_or_default();
    deployment.timeout = args.timeout.map_or(deployment.timeout, Limit::duration);
    deployment.memory_bytes = args.memory.map_or(deployment.memory_bytes, |size| size.0);
    if args.allow.emit.is_none() && args.allow.route.is_none() {
        (deployment.grants.emit, deployment.grants.route) = (vec!["*".into()], vec!["*".into()]);
    }
    deployment.grants = args.allow.clone().over(deployment.grants);

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let _entered = runtime.enter();
    let spinner = progress::spinner("compiling");
    let trial = Trial::compile(code.into())?;
    drop(spinner);
    match trial.is_assignor() {
        true => try_assignor(out, &trial, &deployment, &args, &input),
        false => try_handler(out, trial, deployment, &args, &input),
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let mut input = Vec::new();
    let read = match file == Path::new("-") {
        true => io::stdin().read_to_end(&mut input).map(|_| input),
        false => fs::read(file),
    };
    read.with_context(|| format!("cannot read {}", file.display()))
}

fn try_handler(
    out: Output,
    trial: Trial,
    deployment: Deployment,
    args: &Args,
    input: &[u8],
) -> Result<()> {
    let (file, key_field) = (args.file.display(), args.key_field.as_deref());
    let mut count = 0;
    each_message(input, args.format, key_field, |_, _| count += 1)
        .map_err(|why| anyhow::anyhow!("{file}: {why}"))?;
    ensure!(count > 0, "{file} has no messages");
    let expected = args.expect.len();
    ensure!(
        expected <= 1 || expected == count,
        "--expect names {expected} verdicts, but {file} has {}",
        counted(count as u64, "message")
    );

    let mut trial = trial.into_handler(deployment, MAX_MESSAGE_BYTES)?;
    let (mut report, mut expected, mut shown) =
        (Report::new(out), args.expect.iter().cycle(), Ok(()));
    let run = each_message(input, args.format, key_field, |line, message| {
        if shown.is_ok() {
            let sample = Sample {
                topic: &args.topic,
                offset: report.calls(),
                attempt: args.attempt,
                message,
            };
            let tried = trial.call(&sample).map_err(Into::into);
            shown = tried.and_then(|tried| report.add(line, &tried, expected.next().copied()));
        }
    });
    run.map_err(anyhow::Error::msg).and(shown)?;
    report.finish()
}

fn try_assignor(
    out: Output,
    trial: &Trial,
    deployment: &Deployment,
    args: &Args,
    input: &[u8],
) -> Result<()> {
    ensure!(args.expect.is_empty(), "--expect is for handlers, and this is an assignor");
    let (text, ..) = encoding_rs::UTF_8.decode(input);
    let Group { mut members, mut partitions } = serde_json::from_str(&text).with_context(|| {
        format!("{} is not a group with `members` and `partitions`", args.file.display())
    })?;
    members.sort_by(|a, b| a.id.cmp(&b.id));
    partitions.sort_by(|a, b| (&a.topic, a.id).cmp(&(&b.topic, b.id)));

    let index_of = |owner: String| match members.iter().position(|member| member.id == owner) {
        Some(index) => Ok(index as u32),
        None => bail!("the owner {owner:?} is not a member"),
    };
    let partition = |Partition { topic, id, lag, rate, owner }| {
        Ok(TrialPartition { topic, id, lag, rate, owner: owner.map(index_of).transpose()? })
    };
    let partitions = partitions.into_iter().map(partition).collect::<Result<Vec<_>>>()?;
    let member = |Member { id, topics, labels }| TrialMember {
        id,
        topics,
        labels: labels.into_iter().collect(),
    };
    let members: Vec<_> = members.into_iter().map(member).collect();

    let owners = trial.assign(&members, &partitions, deployment)?;
    let rows = partitions.iter().zip(owners).map(|(partition, owner)| {
        json!({ "topic": partition.topic, "partition": partition.id, "member": members[owner as usize].id })
    });
    out.list(&rows.collect::<Vec<_>>(), &["topic", "partition", "member"])
}
