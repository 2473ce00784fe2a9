//! Groups: which of a handler's streams owns which partition.

use axum::Json;
use axum::extract::State;
use itertools::Itertools;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::rules::{Handler, Source};

use crate::Api;
use crate::error::{ApiError, Result};
use crate::extract::{Named, Vhost};
use crate::model::{GroupView, MemberView, TopicPartition};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_groups)).routes(routes!(describe_group))
}

fn is_group(handler: &Handler) -> bool {
    matches!(handler.deployment.source, Source::Topics(_))
}

async fn view(api: &Api, handler: Handler) -> Result<GroupView> {
    let (partitions, _) = api.broker.progress(handler.subscription).await?;
    let status = api.runtime.status(handler.id);
    let assignor = handler.deployment.assignor;
    let by_owner = partitions.iter().into_group_map_by(|partition| partition.owner.as_deref());
    let members = status.members.iter().map(|member| {
        let owned = || by_owner.get(&Some(&*member.id)).into_iter().flatten();
        let partitions =
            owned().map(|p| TopicPartition { topic: p.topic.to_string(), partition: p.id.index });
        MemberView {
            member: member.id.to_string(),
            assignor: assignor.clone(),
            lag: owned().map(|partition| partition.unsettled).sum(),
            partitions: partitions.collect(),
        }
    });
    Ok(GroupView {
        name: handler.name.to_string(),
        members: members.collect(),
        assignor,
        assignor_fault: status.assignor_fault,
        lag: partitions.iter().map(|partition| partition.unsettled).sum(),
    })
}

/// List groups
#[utoipa::path(get, path = "/v1/groups", responses((status = 200, body = Vec<GroupView>)))]
async fn list_groups(State(api): State<Api>, Vhost(vhost): Vhost) -> Result<Json<Vec<GroupView>>> {
    let handlers = api.broker.catalog(|c| Ok(c.handlers.within(&vhost).cloned().collect_vec()))?;
    let mut groups = Vec::new();
    for handler in handlers.into_iter().filter(is_group) {
        // It fails only for a handler that was deleted a moment ago.
        groups.extend(view(&api, handler).await.ok());
    }
    Ok(Json(groups))
}

/// Describe a group
#[utoipa::path(get, path = "/v1/groups/{name}", params(("name" = String, Path)),
    responses((status = 200, body = GroupView)))]
async fn describe_group(State(api): State<Api>, Named(name): Named) -> Result<Json<GroupView>> {
    let handler = api.broker.catalog(|catalog| catalog.handler(&name).cloned())?;
    if !is_group(&handler) {
        return Err(ApiError::invalid(format!(
            "{name:?} runs on a queue, so nothing is assigned to it"
        )));
    }
    view(&api, handler).await.map(Json)
}
