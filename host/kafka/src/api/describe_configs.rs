//! DescribeConfigs and ListConfigResources.

use std::collections::BTreeSet;

use itertools::Itertools;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeConfigsResponse, ListConfigResourcesRequest,
    ListConfigResourcesResponse,
};

use crate::configs::{
    self, BROKER, BROKER_CONFIG, Config, GROUP, GROUP_CONFIG, GroupConfigs, TOPIC, TOPIC_CONFIG,
};
use crate::error::{Failure, Outcome, Result};
use crate::session::{NODE_ID, Session, check_group_name, text};
use crate::topics::listed;

pub async fn describe_configs(
    session: &Session,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let results = request
        .resources
        .into_iter()
        .unique_by(|each| (each.resource_type, each.resource_name.clone()))
        .map(|resource| {
            let found = find(session, &resource);
            let result = DescribeConfigsResult::default()
                .with_error_code(found.code())
                .with_error_message(found.message());
            let (source, configs) = found.unwrap_or_default();
            let keys = resource.configuration_keys.unwrap_or_default();
            let asked = configs
                .into_iter()
                .filter(|c| keys.is_empty() || keys.iter().any(|key| *key == *c.name));
            let configs = asked.map(|config| {
                let (source, name, value) =
                    (config.source(source), text(config.name), Some(text(config.value)));
                let itself = DescribeConfigsSynonym::default()
                    .with_name(name.clone())
                    .with_value(value.clone());
                DescribeConfigsResourceResult::default()
                    .with_name(name)
                    .with_value(value)
                    .with_config_source(source)
                    .with_read_only(resource.resource_type == BROKER)
                    .with_documentation(None)
                    .with_synonyms(
                        request
                            .include_synonyms
                            .then(|| itself.with_source(source))
                            .into_iter()
                            .collect(),
                    )
            });
            result
                .with_configs(configs.collect())
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
        });
    DescribeConfigsResponse::default().with_results(results.collect())
}

/// Its configs, and the source of those that are set.
fn find(session: &Session, resource: &DescribeConfigsResource) -> Result<(i8, Vec<Config>)> {
    let name = resource.resource_name.as_str();
    Ok(match resource.resource_type {
        TOPIC => (TOPIC_CONFIG, configs::of_topic(session, &session.topic(name)?.settings)),
        GROUP => (
            GROUP_CONFIG,
            check_group_name(name).map(|()| configs::of_group(GroupConfigs::of(session, name)))?,
        ),
        // What was set at run time for all brokers.
        BROKER if name.is_empty() => (BROKER_CONFIG, Vec::new()),
        BROKER if name.parse() == Ok(NODE_ID.0) => (BROKER_CONFIG, configs::of_broker(session)),
        BROKER => return Err(Failure::invalid(format!("the only broker is {}", NODE_ID.0))),
        _ => return Err(Failure::invalid("only topics, groups and the broker have configs")),
    })
}

/// The first version lists subscriptions to clients' metrics, of which there are none.
pub async fn list_config_resources(
    session: &Session,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let mut all = BTreeSet::from([(BROKER, NODE_ID.0.to_string())]);
    session.look(|state| {
        all.extend(listed(state).map(|topic| (TOPIC, topic.name.to_string())));
        all.extend(state.group_configs.keys().map(|group| (GROUP, group.to_string())));
    });
    let kinds = request.resource_types;
    let asked = all
        .into_iter()
        .filter(|(kind, _)| session.version > 0 && (kinds.is_empty() || kinds.contains(kind)));
    let resources = asked.map(|(kind, name)| {
        ConfigResource::default().with_resource_type(kind).with_resource_name(name.into())
    });
    ListConfigResourcesResponse::default().with_config_resources(resources.collect())
}
