//! Administration of queues. Listing, describing and altering cover handlers' subscriptions too.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::rules::{Command, Order, Policy};

use crate::Api;
use crate::error::Result;
use crate::extract::{Input, Named, Vhost};
use crate::model::{Count, NewQueue, PolicyOptions, QueueView};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_queues))
        .routes(routes!(create_queue, describe_queue, alter_queue, delete_queue))
        .routes(routes!(purge_queue))
}

/// List every subscription
#[utoipa::path(get, path = "/v1/queues", responses((status = 200, body = Vec<QueueView>)))]
async fn list_queues(State(api): State<Api>, Vhost(vhost): Vhost) -> Result<Json<Vec<QueueView>>> {
    let (all, now) = (api.broker.subscriptions(&vhost).await?, api.broker.now());
    Ok(Json(all.into_iter().map(|info| QueueView::new(info, now)).collect()))
}

/// Create a queue
#[utoipa::path(put, path = "/v1/queues/{name}", params(("name" = String, Path)),
    request_body = NewQueue, responses((status = 201, body = QueueView)))]
async fn create_queue(
    State(api): State<Api>,
    Named(name): Named,
    Input(NewQueue { topics, from, policy }): Input<NewQueue>,
) -> Result<(StatusCode, Json<QueueView>)> {
    let start = api
        .broker
        .resolve(from.0, topics.iter().map(|topic| name.sibling(topic)).collect())
        .await?;
    let policy = policy.over(Policy::new(Order::None));
    api.broker.commit(Command::CreateQueue { name: name.clone(), topics, policy, start }).await?;
    Ok((StatusCode::CREATED, describe_queue(State(api), Named(name)).await?))
}

/// Describe a subscription, with its partitions and what it is retrying
#[utoipa::path(get, path = "/v1/queues/{name}", params(("name" = String, Path)),
    responses((status = 200, body = QueueView)))]
async fn describe_queue(State(api): State<Api>, Named(name): Named) -> Result<Json<QueueView>> {
    let info = api.broker.describe_subscription(&name).await?;
    let progress = Some(api.broker.progress(info.subscription.id).await?.into());
    Ok(Json(QueueView { progress, ..QueueView::new(info, api.broker.now()) }))
}

/// Change a subscription's delivery settings
#[utoipa::path(patch, path = "/v1/queues/{name}", params(("name" = String, Path)),
    request_body = PolicyOptions, responses((status = 200, body = QueueView)))]
async fn alter_queue(
    State(api): State<Api>,
    Named(name): Named,
    Input(options): Input<PolicyOptions>,
) -> Result<Json<QueueView>> {
    let _changing = api.broker.changing().await;
    let policy =
        options.over(api.broker.catalog(|catalog| Ok(catalog.subscription(&name)?.policy))?);
    api.broker.commit(Command::AlterSubscription { name: name.clone(), policy }).await?;
    describe_queue(State(api.clone()), Named(name)).await
}

/// Delete a queue and its own topic; its dead letters stay
#[utoipa::path(delete, path = "/v1/queues/{name}", params(("name" = String, Path)),
    responses((status = 204)))]
async fn delete_queue(State(api): State<Api>, Named(name): Named) -> Result<StatusCode> {
    let id = api.broker.catalog(|catalog| Ok(catalog.queue(&name)?.id))?;
    api.change(Command::DeleteQueue { id }).await
}

/// Drop every message of a subscription that no consumer holds
#[utoipa::path(post, path = "/v1/queues/{name}/purge", params(("name" = String, Path)),
    responses((status = 200, body = Count)))]
async fn purge_queue(State(api): State<Api>, Named(name): Named) -> Result<Json<Count>> {
    Ok(Json(Count { messages: api.broker.purge(&name).await? }))
}
