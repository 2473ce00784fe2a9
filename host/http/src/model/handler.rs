//! Handlers, their logs, and their groups of streams.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use verdict_node::rules::{Deployment, Grants, Policy, Source, TopicStreams};
use verdict_node::{HandlerInfo, StateSize};
use verdict_runtime::{GroupStatus, Line, Origin};

use super::{
    Amount, Limit, MessageCounts, PolicyOptions, Progress, Rate, Size, Span, Start, rfc3339, set,
};
use crate::error::{ApiError, Result};

/// On a redeploy, whatever is left out keeps its value.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deploy {
    /// A bundled handler's name, or with `wasm_base64` a name to show for that code.
    pub plugin: Option<String>,
    /// A component of the world `verdict:plugin/handler`.
    pub wasm_base64: Option<String>,
    /// Each is a topic's name, or `NAME:N` to give it N streams of its own.
    pub topics: Vec<String>,
    /// A queue to compete on, in place of topics.
    pub queue: Option<String>,
    /// Where to start on topics that it does not read yet: `earliest`, `latest`, an RFC 3339 time,
    /// how long ago, or `group:NAME` for where that Kafka group stopped. By default `earliest`, but
    /// a handler that may call HTTP has to say so if there are messages.
    #[schema(value_type = Option<String>)]
    pub from: Option<Start>,
    /// Replaces all of the guest's environment. Values are never shown again.
    pub env: Option<BTreeMap<String, String>>,
    pub policy: PolicyOptions,
    pub run: RunOptions,
    pub allow: GrantOptions,
}

/// Each list replaces the one that the handler had, and `none` in it stands for nothing.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
#[command(about = None, long_about = None, next_help_heading = "Grants (each can be repeated, replaces its earlier list, and takes `none`)")]
pub struct GrantOptions {
    /// A topic that it may emit to; a `*` at the end stands for anything
    #[arg(long = "allow-emit", id = "allow-emit", value_name = "TOPIC")]
    pub emit: Option<Vec<String>>,
    /// An exchange that it may route through; the default one is `amq.default`
    #[arg(long = "allow-route", id = "allow-route", value_name = "EXCHANGE")]
    pub route: Option<Vec<String>>,
    /// A host that it may call, on port 80 or 443 unless one is given. `*.example.com` and `*`
    /// reach only public addresses
    #[arg(long = "allow-http", id = "allow-http", value_name = "HOST[:PORT]")]
    pub http: Option<Vec<String>>,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Running")]
pub struct RunOptions {
    /// Calls that can compute at once [default: one per core, at most one per partition]
    #[arg(long, value_name = "N")]
    pub streams: Option<u32>,
    /// Calls that each stream can have waiting, as far as the order allows [default: 1, or 32 with
    /// an HTTP grant]
    #[arg(long, value_name = "N")]
    pub concurrency: Option<u32>,
    /// The most calls a second, retries and redrives included, or `none` [default: none]
    #[arg(long, value_name = "N")]
    #[schema(value_type = Option<Amount>)]
    pub rate: Option<Limit<Rate>>,
    /// The strategy that gives partitions to streams: `sticky` or `range` [default: sticky]
    #[arg(long, value_name = "NAME")]
    pub assignor: Option<String>,
    /// The longest that one call may take, or `none` [default: 30s]
    #[arg(long, value_name = "DURATION")]
    #[schema(value_type = Option<String>)]
    pub timeout: Option<Limit<Span>>,
    /// The most memory that one instance may use [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    #[schema(value_type = Option<Amount>)]
    pub memory: Option<Size>,
    /// The most state that it may keep for one partition, or `none` [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    #[schema(value_type = Option<Amount>)]
    pub state_limit: Option<Limit<Size>>,
    /// How long a state entry lasts after it was last set, or `none` [default: none]
    #[arg(long, value_name = "DURATION")]
    #[schema(value_type = Option<String>)]
    pub state_ttl: Option<Limit<Span>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Deployed {
    pub name: String,
    pub version: u32,
    /// How many it has to run.
    pub messages: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct HandlerView {
    pub name: String,
    /// `starting`, `running`, `paused` or `suspended`.
    pub state: String,
    /// Why it is suspended or held up.
    pub problem: Option<String>,
    pub suspended_since: Option<String>,
    pub next_probe: Option<String>,
    pub version: u32,
    pub deployed: String,
    pub plugin: String,
    pub sha256: String,
    pub topics: Vec<String>,
    pub queue: Option<String>,
    /// The names in its environment.
    pub env: Vec<String>,
    /// Those of its subscription, which on a queue it shares with the other consumers.
    #[serde(flatten)]
    pub counts: MessageCounts,
    pub policy: PolicyOptions,
    pub run: RunOptions,
    pub allow_emit: Vec<String>,
    pub allow_route: Vec<String>,
    pub allow_http: Vec<String>,
    pub state_entries: u64,
    pub state_bytes: u64,
    /// Only when one handler is described.
    #[serde(flatten)]
    pub progress: Option<Progress>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    /// The line number to start at.
    #[serde(default)]
    pub from: u64,
    /// How long to wait if there is no such line yet.
    #[param(value_type = Option<String>)]
    pub wait: Option<Span>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    pub number: u64,
    pub time: String,
    /// `stdout`, `stderr`, or `broker` for a fault or a refusal.
    pub source: String,
    /// The message that the handler was called with.
    pub topic: String,
    pub partition: u32,
    pub offset: u64,
    pub text: String,
}

impl Deploy {
    /// Where its messages come from, if the request says.
    pub(crate) fn source(&self) -> Result<Option<Source>> {
        let parse = |text: &String| {
            let Some((topic, streams)) = text.split_once(':') else {
                return Ok(TopicStreams { topic: text.clone(), streams: None });
            };
            let malformed =
                |_| ApiError::invalid(format!("{text:?} is not TOPIC or TOPIC:STREAMS"));
            Ok(TopicStreams {
                topic: topic.into(),
                streams: Some(streams.parse().map_err(malformed)?),
            })
        };
        match (&self.topics[..], &self.queue) {
            ([], queue) => Ok(queue.clone().map(Source::Queue)),
            (topics, None) => {
                Ok(Some(Source::Topics(topics.iter().map(parse).collect::<Result<_>>()?)))
            }
            (_, Some(_)) => Err(ApiError::invalid("a handler reads topics or a queue, not both")),
        }
    }

    pub(crate) fn over(self, mut deployment: Deployment) -> Deployment {
        deployment.policy = self.policy.over(deployment.policy);
        set(&mut deployment.env, self.env);
        set(&mut deployment.streams, self.run.streams.map(Some));
        set(&mut deployment.assignor, self.run.assignor);
        set(&mut deployment.timeout, self.run.timeout.map(Limit::duration));
        set(&mut deployment.memory_bytes, self.run.memory.map(|size| size.0));
        set(&mut deployment.concurrency, self.run.concurrency.map(Some));
        set(&mut deployment.rate, self.run.rate.map(|rate| rate.0.map(|rate| rate.0)));
        set(
            &mut deployment.state_bytes,
            self.run.state_limit.map(|limit| limit.0.map_or(u64::MAX, |size| size.0)),
        );
        set(&mut deployment.state_ttl, self.run.state_ttl.map(Limit::duration));
        deployment.grants = self.allow.over(deployment.grants);
        deployment
    }
}

impl GrantOptions {
    pub fn over(self, Grants { emit, route, http }: Grants) -> Grants {
        let over = |new: Option<Vec<String>>, old| {
            new.map_or(old, |new| new.into_iter().filter(|name| name != "none").collect())
        };
        Grants {
            emit: over(self.emit, emit),
            route: over(self.route, route),
            http: over(self.http, http),
        }
    }
}

impl HandlerView {
    pub(crate) fn new(info: HandlerInfo, status: GroupStatus, stored: &[StateSize]) -> HandlerView {
        let HandlerInfo { handler, subscription, suspension } = info;
        let deployment = handler.deployment;
        let concurrency = Some(deployment.concurrency());
        let state = match &suspension {
            _ if handler.paused || subscription.paused => "paused",
            Some(_) => "suspended",
            None if status.version < handler.version => "starting",
            None => "running",
        };
        let policy = Policy { retry: deployment.policy.retry, ..subscription.subscription.policy };
        HandlerView {
            name: handler.name.to_string(),
            state: state.into(),
            problem: suspension.as_ref().map(|s| s.reason.clone()).or(status.problem),
            suspended_since: suspension.as_ref().map(|s| rfc3339(s.since)),
            next_probe: suspension.map(|s| rfc3339(s.next_probe)),
            version: handler.version,
            deployed: rfc3339(handler.deployed),
            plugin: deployment.plugin.name,
            sha256: deployment.plugin.hash,
            topics: subscription.topics.iter().map(ToString::to_string).collect(),
            queue: if let Source::Queue(queue) = deployment.source { Some(queue) } else { None },
            env: deployment.env.into_keys().collect(),
            counts: subscription.counts.into(),
            policy: policy.into(),
            run: RunOptions {
                streams: Some(status.members.len() as u32),
                assignor: subscription.subscription.owner.map(|_| deployment.assignor),
                timeout: Limit::of(deployment.timeout),
                memory: Some(Size(deployment.memory_bytes)),
                concurrency,
                rate: Some(Limit(deployment.rate.map(Rate))),
                state_limit: Some(Limit(
                    (deployment.state_bytes < u64::MAX).then_some(Size(deployment.state_bytes)),
                )),
                state_ttl: Limit::of(deployment.state_ttl),
            },
            allow_emit: deployment.grants.emit,
            allow_route: deployment.grants.route,
            allow_http: deployment.grants.http,
            state_entries: stored.iter().map(|size| size.entries).sum(),
            state_bytes: stored.iter().map(|size| size.bytes).sum(),
            progress: None,
        }
    }
}

pub fn source_name(origin: Origin) -> &'static str {
    match origin {
        Origin::Stdout => "stdout",
        Origin::Stderr => "stderr",
        Origin::Broker => "broker",
    }
}

impl From<Line> for LogLine {
    fn from(line: Line) -> LogLine {
        LogLine {
            number: line.number,
            time: rfc3339(line.time),
            source: source_name(line.origin).into(),
            topic: line.topic.to_string(),
            partition: line.partition,
            offset: line.offset,
            text: line.text,
        }
    }
}
