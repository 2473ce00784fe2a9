//! DescribeCluster and DescribeLogDirs: the one broker, and what its partitions take on disk.

use itertools::Itertools;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, DescribeLogDirsRequest,
    DescribeLogDirsResponse,
};

use crate::error::Code;
use crate::session::{NODE_ID, Session, text};
use crate::topics::{listed, name_of};

const BROKERS: i8 = 1;

pub async fn describe_cluster(
    session: &Session,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKERS {
        return DescribeClusterResponse::default()
            .with_error_code(Code::MismatchedEndpointType.code())
            .with_error_message(Some("there are no separate controllers".into()));
    }
    let broker = DescribeClusterBroker::default().with_broker_id(NODE_ID);
    DescribeClusterResponse::default()
        .with_cluster_id(session.cluster.name())
        .with_controller_id(NODE_ID)
        .with_brokers(vec![broker.with_host(session.host()).with_port(session.port())])
}

pub async fn describe_log_dirs(
    session: &Session,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let asked: Vec<(_, Vec<i32>)> = match request.topics {
        Some(topics) => topics.into_iter().map(|asked| (asked.topic, asked.partitions)).collect(),
        None => session.look(|state| {
            listed(state).map(|t| (name_of(t), (0..t.partitions as i32).collect())).collect()
        }),
    };
    let mut topics = Vec::new();
    for (name, indexes) in asked.into_iter().unique_by(|(name, _)| name.clone()) {
        let Ok(info) = session.broker().describe_topic(&name.as_str().into()).await else {
            continue;
        };
        let partitions = indexes.into_iter().filter_map(|index| {
            let size = info.partitions.get(index as usize)?.bytes as i64;
            Some(
                DescribeLogDirsPartition::default()
                    .with_partition_index(index)
                    .with_partition_size(size),
            )
        });
        topics.push(
            DescribeLogDirsTopic::default().with_name(name).with_partitions(partitions.collect()),
        );
    }
    let folder = DescribeLogDirsResult::default()
        .with_log_dir(text(session.broker().config().data.display()));
    DescribeLogDirsResponse::default().with_results(vec![folder.with_topics(topics)])
}
