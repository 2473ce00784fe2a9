//! Which streams a handler has, and which topics each may be given.

use std::sync::LazyLock;

use verdict_node::Member;
use verdict_node::rules::{Catalog, Handler, Source, Timestamp};

/// Counted once: it reads files, and members are listed under the engine's lock.
static CORES: LazyLock<u32> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from) as u32);

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// What the ids of one group's streams start with.
pub fn id_prefix(started: Timestamp) -> String {
    format!("{}-{}-{}", host_name(), started.0, uuid::Uuid::new_v4())
}

/// The handler's streams, sorted by id, which is `<host>-<start time>-<uuid>-<n>`.
pub fn members(catalog: &Catalog, handler: &Handler, id_prefix: &str) -> Vec<Member> {
    let deployment = &handler.deployment;
    let cores = *CORES;
    let mut sets = Vec::new();
    let mut shared = Vec::new();
    for topic in deployment.topics() {
        match topic.streams {
            Some(streams) => sets.push((vec![topic.topic.clone()], streams)),
            None => shared.push(topic.topic.clone()),
        }
    }
    if matches!(deployment.source, Source::Queue(_)) {
        sets.push((Vec::new(), deployment.streams.unwrap_or(cores)));
    } else if !shared.is_empty() {
        let topics =
            shared.iter().filter_map(|name| catalog.topics.find(&handler.name.vhost, name));
        let partitions: u32 = topics.map(|topic| topic.partitions).sum();
        sets.push((shared, deployment.streams.unwrap_or(cores.min(partitions))));
    }

    let streams = sets.into_iter().flat_map(|(topics, n)| std::iter::repeat_n(topics, n as usize));
    let node = host_name();
    let member = |(n, topics): (usize, Vec<String>)| Member {
        id: format!("{id_prefix}-{n}").into(),
        topics,
        labels: vec![
            ("instance".into(), format!("{}-{n}", handler.name)),
            ("node".into(), node.clone()),
        ],
    };
    let mut members: Vec<_> = streams.enumerate().map(member).collect();
    members.sort_by(|a, b| a.id.cmp(&b.id));
    members
}
