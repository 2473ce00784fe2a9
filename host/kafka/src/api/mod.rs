//! The requests that are served, and their versions. This table is also what clients are told.

mod alter_configs;
mod api_versions;
mod classic_group;
mod cluster;
mod create_topics;
mod delete_groups;
mod delete_topics;
mod describe_configs;
mod describe_groups;
mod fetch;
mod find_coordinator;
mod group_heartbeat;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod produce;
mod share_fetch;
mod share_offsets;

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use kafka_protocol::messages::ApiKey;

pub use produce::{Producing, Turned, produce};

use crate::session::Session;
use crate::wire::{Body, Input};

/// From zero, or librdkafka would not compress. The first three are refused.
const PRODUCE_VERSIONS: RangeInclusive<i16> = 0..=13;
const FETCH_VERSIONS: RangeInclusive<i16> = 4..=18;
const API_VERSIONS_VERSIONS: RangeInclusive<i16> = 0..=4;

macro_rules! served {
    ($($key:ident $versions:expr => $handler:path,)*) => {
        const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
            (ApiKey::Produce, PRODUCE_VERSIONS),
            (ApiKey::Fetch, FETCH_VERSIONS),
            (ApiKey::ApiVersions, API_VERSIONS_VERSIONS),
            $((ApiKey::$key, $versions),)*
        ];

        /// Answers anything but a produce request. An error ends the connection.
        pub async fn answer(session: &mut Session, key: ApiKey, mut input: Input) -> Result<Body> {
            let version = session.version;
            match key {
                ApiKey::ApiVersions => api_versions::api_versions(session, input),
                ApiKey::Fetch if FETCH_VERSIONS.contains(&version) => {
                    fetch::fetch(session, input.decode(version)?).await
                }
                $(ApiKey::$key if $versions.contains(&version) => {
                    // Boxed, or each connection would have room for the largest of them.
                    Body::of(&Box::pin($handler(session, input.decode(version)?)).await, version)
                })*
                _ => bail!("it is not served"),
            }
        }
    };
}

served! {
    ListOffsets 1..=11 => list_offsets::list_offsets,
    Metadata 0..=13 => metadata::metadata,
    OffsetCommit 2..=10 => offset_commit::offset_commit,
    OffsetFetch 1..=10 => offset_fetch::offset_fetch,
    FindCoordinator 0..=6 => find_coordinator::find_coordinator,
    JoinGroup 0..=9 => classic_group::join_group,
    Heartbeat 0..=4 => classic_group::heartbeat,
    LeaveGroup 0..=5 => classic_group::leave_group,
    SyncGroup 0..=5 => classic_group::sync_group,
    DescribeGroups 0..=6 => describe_groups::describe_groups,
    ListGroups 0..=5 => describe_groups::list_groups,
    CreateTopics 2..=7 => create_topics::create_topics,
    DeleteTopics 1..=6 => delete_topics::delete_topics,
    DeleteRecords 0..=2 => delete_topics::delete_records,
    InitProducerId 0..=5 => find_coordinator::init_producer_id,
    OffsetForLeaderEpoch 2..=4 => list_offsets::offset_for_leader_epoch,
    DescribeConfigs 1..=4 => describe_configs::describe_configs,
    AlterConfigs 0..=2 => alter_configs::alter_configs,
    DescribeLogDirs 1..=4 => cluster::describe_log_dirs,
    CreatePartitions 0..=3 => create_topics::create_partitions,
    DeleteGroups 0..=3 => delete_groups::delete_groups,
    IncrementalAlterConfigs 0..=1 => alter_configs::incremental_alter_configs,
    OffsetDelete 0..=0 => delete_groups::offset_delete,
    DescribeCluster 0..=2 => cluster::describe_cluster,
    ConsumerGroupHeartbeat 0..=1 => group_heartbeat::consumer_group_heartbeat,
    ConsumerGroupDescribe 0..=1 => describe_groups::consumer_group_describe,
    ListConfigResources 0..=1 => describe_configs::list_config_resources,
    ShareGroupHeartbeat 1..=1 => group_heartbeat::share_group_heartbeat,
    ShareGroupDescribe 1..=1 => describe_groups::share_group_describe,
    ShareFetch 1..=2 => share_fetch::share_fetch,
    ShareAcknowledge 1..=2 => share_fetch::share_acknowledge,
    DescribeShareGroupOffsets 0..=1 => share_offsets::describe_share_group_offsets,
    AlterShareGroupOffsets 0..=0 => share_offsets::alter_share_group_offsets,
    DeleteShareGroupOffsets 0..=0 => share_offsets::delete_share_group_offsets,
}
