//! AlterConfigs, which replaces all of a resource's configs, and IncrementalAlterConfigs.

use itertools::Itertools;
use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use verdict_node::rules::Command;

use crate::configs::{self, Configs, GROUP, GroupConfigs, TOPIC};
use crate::error::{Failure, Outcome, Result};
use crate::session::{Session, check_group_name};
use crate::topics::check_writable;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn alter_configs(
    session: &Session,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let mut responses = Vec::new();
    for resource in request.resources {
        let given = resource
            .configs
            .iter()
            .filter_map(|c| Some((c.name.to_string(), c.value.as_ref()?.to_string())));
        let replace = |_| Ok(given.collect());
        let altered = alter(
            session,
            resource.resource_type,
            &resource.resource_name,
            request.validate_only,
            replace,
        )
        .await;
        responses.push(
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(altered.code())
                .with_error_message(altered.message()),
        );
    }
    AlterConfigsResponse::default().with_responses(responses)
}

pub async fn incremental_alter_configs(
    session: &Session,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let mut responses = Vec::new();
    for resource in request.resources {
        let edit = |configs| resource.configs.iter().try_fold(configs, operate);
        let altered = alter(
            session,
            resource.resource_type,
            &resource.resource_name,
            request.validate_only,
            edit,
        )
        .await;
        responses.push(
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(altered.code())
                .with_error_message(altered.message()),
        );
    }
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}

fn operate(mut configs: Configs, operation: &AlterableConfig) -> Result<Configs> {
    let name = operation.name.to_string();
    let had = configs.remove(&name).unwrap_or_default();
    let had = had.split_terminator(',');
    let value = match (operation.config_operation, &operation.value) {
        (DELETE, _) => None,
        (SET, Some(value)) => Some(value.to_string()),
        (APPEND, Some(more)) => Some(had.chain(more.split(',')).unique().join(",")),
        (SUBTRACT, Some(less)) => {
            Some(had.filter(|item| !less.split(',').contains(item)).join(","))
                .filter(|rest| !rest.is_empty())
        }
        _ => {
            return Err(Failure::invalid(format!(
                "the change to {name:?} has no value, or is of an unknown kind"
            )));
        }
    };
    configs.extend(value.map(|value| (name, value)));
    Ok(configs)
}

async fn alter(
    session: &Session,
    kind: i8,
    name: &str,
    validate_only: bool,
    edit: impl FnOnce(Configs) -> Result<Configs>,
) -> Result<()> {
    let _changing = session.broker().changing().await;
    let commands = match kind {
        TOPIC => {
            let topic = session.topic(name)?;
            check_writable(&topic)?;
            let settings = configs::topic_settings(edit(configs::set_on_topic(&topic.settings))?)?;
            vec![Command::AlterTopic {
                name: topic.name,
                partitions: topic.partitions,
                settings,
                force: false,
            }]
        }
        GROUP => alter_group(session, name, edit)?,
        _ => {
            return Err(Failure::invalid(
                "only topics and groups can be configured; the broker has the options of `verdict serve`",
            ));
        }
    };
    if !validate_only {
        session
            .broker()
            .commit_all(commands)
            .await?
            .into_iter()
            .try_for_each(|reply| reply.map(drop))?;
    }
    Ok(())
}

fn alter_group(
    session: &Session,
    name: &str,
    edit: impl FnOnce(Configs) -> Result<Configs>,
) -> Result<Vec<Command>> {
    check_group_name(name)?;
    let before = GroupConfigs::of(session, name);
    let (had, after) = (before.delivery_limit(), GroupConfigs(edit(before.0)?));
    after.check()?;
    let limit = after.delivery_limit();
    let mut commands = vec![Command::ConfigureGroup { name: name.into(), configs: after.0 }];
    if let Ok(mut policy) =
        session.broker().catalog(|catalog| Ok(catalog.share_group(name)?.policy))
        && limit != had
    {
        policy.retry.max_attempts = Some(limit);
        commands.push(Command::AlterSubscription { name: name.into(), policy });
    }
    Ok(commands)
}
