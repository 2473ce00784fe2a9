//! `verdict handler deploy`

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ureq::http::Method;
use verdict_http::model::{Deploy, Deployed, GrantOptions, PolicyOptions, RunOptions, Start};
use verdict_runtime::{HANDLERS, MAX_PLUGIN_BYTES};

use crate::client::{Client, path};
use crate::output::{Output, counted};
use crate::progress::{self, Wait};

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// A .wasm component, or a bundled handler: `ack-all` or `validate-json`. Leave it out to
    /// change only the options of a handler that exists
    plugin: Option<String>,
    /// A topic to read, and perhaps how many streams to keep for it alone; can be repeated
    #[arg(long, value_name = "TOPIC[:STREAMS]")]
    topic: Vec<String>,
    /// A queue to compete on with its other consumers, in place of topics
    #[arg(long, conflicts_with_all = ["topic", "from", "assignor"])]
    queue: Option<String>,
    /// Where to start on topics that it does not read yet: `earliest`, `latest`, a time such as
    /// 2027-01-31T08:00:00Z, how long ago, such as 15m, or `group:NAME`, where that Kafka group
    /// stopped [default: earliest, but one that may call HTTP must say]
    #[arg(long, value_name = "POSITION")]
    from: Option<Start>,
    #[command(flatten)]
    env: Env,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    policy: PolicyOptions,
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    allow: GrantOptions,
}

#[derive(clap::Args)]
pub struct Env {
    /// A variable for the plugin; with no value, it is taken from this shell. Can be repeated,
    /// and replaces all that an earlier deploy set; `none` sets nothing
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
}

impl Env {
    /// `None` if none were given.
    pub fn variables(&self) -> Result<Option<BTreeMap<String, String>>> {
        (!self.env.is_empty())
            .then(|| {
                self.env
                    .iter()
                    .filter(|setting| *setting != "none")
                    .map(|setting| variable(setting))
                    .collect()
            })
            .transpose()
    }
}

pub fn run(client: &Client, out: Output, args: Args) -> Result<()> {
    let Args { name, plugin, topic, queue, from, env, wait, policy, run, allow } = args;
    let request = Deploy {
        topics: topic,
        queue,
        from,
        env: env.variables()?,
        allow,
        policy,
        run,
        ..plugin.as_deref().map_or(Ok(Deploy::default()), request_for)?
    };
    report(out, "deployed", &deploy(client, &name, &request)?)?;
    wait.if_asked(client, out, &name)
}

pub fn deploy(client: &Client, name: &str, request: &Deploy) -> Result<Deployed> {
    let _spinner = progress::spinner("compiling");
    client.send(Method::PUT, &path("handlers", name), request)
}

pub fn report(out: Output, verb: &str, deployed: &Deployed) -> Result<()> {
    let Deployed { name, version, messages } = deployed;
    out.done(
        deployed,
        format!("{verb} {name} as version {version}; {} to run", counted(*messages, "message")),
    )
}

fn variable(setting: &str) -> Result<(String, String)> {
    let (name, value) = match setting.split_once('=') {
        Some((name, value)) => (name, value.into()),
        None => (setting, std::env::var(setting).with_context(|| format!("--env {setting}"))?),
    };
    Ok((name.into(), value))
}

/// A request with only its code filled in: a bundled handler's name, or a file's bytes.
pub fn request_for(plugin: &str) -> Result<Deploy> {
    if HANDLERS.iter().any(|(name, _)| *name == plugin) {
        return Ok(Deploy { plugin: Some(plugin.into()), ..Deploy::default() });
    }
    let name = Path::new(plugin).file_name().map(|name| name.to_string_lossy().into_owned());
    Ok(Deploy {
        plugin: name,
        wasm_base64: Some(BASE64_STANDARD.encode(code_of(plugin)?)),
        ..Deploy::default()
    })
}

pub fn code_of(plugin: &str) -> Result<Vec<u8>> {
    if let Some((_, code)) = HANDLERS.iter().find(|(name, _)| *name == plugin) {
        return Ok(code.to_vec());
    }
    let mut code = Vec::new();
    let read =
        File::open(plugin).and_then(|file| file.take(MAX_PLUGIN_BYTES + 1).read_to_end(&mut code));
    read.with_context(|| {
        let bundled: Vec<_> = HANDLERS.iter().map(|(name, _)| *name).collect();
        format!(
            "{plugin:?} is not a bundled handler ({}), and cannot be read as a file",
            bundled.join(", ")
        )
    })?;
    let limit = bytesize::ByteSize(MAX_PLUGIN_BYTES);
    ensure!(code.len() as u64 <= MAX_PLUGIN_BYTES, "{plugin} is larger than the limit of {limit}");
    Ok(code)
}
