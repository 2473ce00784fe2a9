//! Groups: which of a handler's streams or Kafka's consumers has which partition, and its lag.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use itertools::Itertools;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::Reset;
use verdict_node::rules::{self, Command, DEFAULT_VHOST, Handler, Kind, Name, PartitionId, Source};

use crate::Api;
use crate::error::{ApiError, Result};
use crate::extract::{Input, Named, Query, Vhost};
use crate::model::{GroupQuery, GroupReset, GroupView};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_groups))
        .routes(routes!(describe_group, delete_group))
        .routes(routes!(reset_group))
}

fn is_group(handler: &Handler) -> bool {
    matches!(handler.deployment.source, Source::Topics(_))
}

async fn handler_view(api: &Api, handler: Handler) -> Result<GroupView> {
    let (partitions, _) = api.broker.progress(handler.subscription).await?;
    let status = api.runtime.status(handler.id);
    Ok(GroupView::of_handler(handler, status, partitions))
}

async fn kafka_view(api: &Api, name: &str) -> Result<GroupView> {
    Ok(GroupView::of_kafka(name, api.broker.describe_group(name).await?))
}

/// Kafka's groups are all in the default vhost.
fn kafka_name(name: &Name) -> Result<&str> {
    let missing =
        || verdict_node::Error::from(rules::Error::NotFound(Kind::Group, name.clone())).into();
    (&*name.vhost == DEFAULT_VHOST).then_some(&*name.local).ok_or_else(missing)
}

/// List groups
#[utoipa::path(get, path = "/v1/groups", responses((status = 200, body = Vec<GroupView>)))]
async fn list_groups(State(api): State<Api>, Vhost(vhost): Vhost) -> Result<Json<Vec<GroupView>>> {
    let (handlers, of_kafka) = api.broker.look(|state| {
        let of_kafka = state.groups.keys().take_while(|_| &*vhost == DEFAULT_VHOST);
        (
            state.catalog.handlers.within(&vhost).cloned().collect_vec(),
            of_kafka.cloned().collect_vec(),
        )
    });
    // A view fails only for a group that was deleted a moment ago.
    let mut groups = Vec::new();
    for handler in handlers.into_iter().filter(is_group) {
        groups.extend(handler_view(&api, handler).await.ok());
    }
    for name in of_kafka {
        groups.extend(kafka_view(&api, &name).await.ok());
    }
    Ok(Json(groups))
}

/// Describe a group
#[utoipa::path(get, path = "/v1/groups/{name}", params(("name" = String, Path), GroupQuery),
    responses((status = 200, body = GroupView)))]
async fn describe_group(
    State(api): State<Api>,
    Named(name): Named,
    Query(query): Query<GroupQuery>,
) -> Result<Json<GroupView>> {
    let view = match api.broker.catalog(|catalog| catalog.handler(&name).cloned()) {
        Ok(handler) if !query.kafka && is_group(&handler) => handler_view(&api, handler).await,
        Ok(_) if !query.kafka => Err(ApiError::invalid(format!(
            "{name:?} runs on a queue, so nothing is assigned to it"
        ))),
        _ => kafka_view(&api, kafka_name(&name)?).await,
    };
    view.map(Json)
}

/// Delete a Kafka group that has no members, with its offsets
#[utoipa::path(delete, path = "/v1/groups/{name}", params(("name" = String, Path)),
    responses((status = 204)))]
async fn delete_group(State(api): State<Api>, Named(name): Named) -> Result<StatusCode> {
    api.change(Command::DeleteGroup { name: kafka_name(&name)?.into(), if_expired: false }).await
}

/// Set the offsets of a Kafka group that has no members
#[utoipa::path(post, path = "/v1/groups/{name}/reset", params(("name" = String, Path)),
    request_body = GroupReset, responses((status = 200, body = GroupView)))]
async fn reset_group(
    State(api): State<Api>,
    Named(name): Named,
    Input(reset): Input<GroupReset>,
) -> Result<Json<GroupView>> {
    let group = kafka_name(&name)?;
    let topics = match &reset.topic {
        Some(topic) => vec![name.sibling(topic)],
        None => {
            let known = api.broker.describe_group(group).await?.partitions;
            known.iter().map(|partition| name.sibling(&partition.topic)).dedup().collect()
        }
    };
    let partitions: Vec<Vec<PartitionId>> = api.broker.catalog(|catalog| {
        let chosen = |name| match (catalog.topic(name)?, reset.partition) {
            (topic, Some(index)) => Ok(vec![topic.partition(index)?]),
            (topic, None) => Ok(topic.partition_ids().collect()),
        };
        topics.iter().map(chosen).collect()
    })?;
    let to = match (reset.to, reset.offset) {
        _ if topics.is_empty() => {
            return Err(ApiError::invalid("the group has no offsets; name a topic"));
        }
        (Some(position), None) => Reset::To(position.0),
        (None, Some(offset)) => Reset::ToOffset(offset),
        _ => return Err(ApiError::invalid("give either `to` or `offset`")),
    };
    api.broker.reset_group(group.into(), partitions.concat(), to).await?;
    kafka_view(&api, group).await.map(Json)
}
