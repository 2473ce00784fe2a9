//! Administration of topics.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::rules::{Command, TopicSettings};

use crate::Api;
use crate::error::Result;
use crate::extract::{Input, Named, Query, Vhost};
use crate::model::{AlterQuery, TopicOptions, TopicView};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_topics)).routes(routes!(
        create_topic,
        describe_topic,
        alter_topic,
        delete_topic
    ))
}

/// List topics
#[utoipa::path(get, path = "/v1/topics", responses((status = 200, body = Vec<TopicView>)))]
async fn list_topics(State(api): State<Api>, Vhost(vhost): Vhost) -> Result<Json<Vec<TopicView>>> {
    let mut topics = api.broker.topics(&vhost).await?;
    api.broker.look(|state| topics.retain(|info| state.is_in_use(&info.topic)));
    Ok(Json(topics.into_iter().map(TopicView::from).collect()))
}

/// Create a topic
#[utoipa::path(put, path = "/v1/topics/{name}", params(("name" = String, Path)),
    request_body = TopicOptions, responses((status = 201, body = TopicView)))]
async fn create_topic(
    State(api): State<Api>,
    Named(name): Named,
    Input(options): Input<TopicOptions>,
) -> Result<(StatusCode, Json<TopicView>)> {
    let partitions = options.partitions.unwrap_or(1);
    let settings = options.over(TopicSettings::default());
    api.broker.commit(Command::CreateTopic { name: name.clone(), partitions, settings }).await?;
    Ok((StatusCode::CREATED, describe_topic(State(api), Named(name)).await?))
}

/// Describe a topic
#[utoipa::path(get, path = "/v1/topics/{name}", params(("name" = String, Path)),
    responses((status = 200, body = TopicView)))]
async fn describe_topic(State(api): State<Api>, Named(name): Named) -> Result<Json<TopicView>> {
    Ok(Json(api.broker.describe_topic(&name).await?.into()))
}

/// Change a topic's settings, or add partitions
#[utoipa::path(patch, path = "/v1/topics/{name}", params(("name" = String, Path), AlterQuery),
    request_body = TopicOptions, responses((status = 200, body = TopicView)))]
async fn alter_topic(
    State(api): State<Api>,
    Named(name): Named,
    Query(AlterQuery { force }): Query<AlterQuery>,
    Input(options): Input<TopicOptions>,
) -> Result<Json<TopicView>> {
    let _changing = api.broker.changing().await;
    let topic = api.broker.catalog(|catalog| catalog.topic(&name).cloned())?;
    let partitions = options.partitions.unwrap_or(topic.partitions);
    let settings = options.over(topic.settings);
    api.broker
        .commit(Command::AlterTopic { name: name.clone(), partitions, settings, force })
        .await?;
    describe_topic(State(api.clone()), Named(name)).await
}

/// Delete a topic that nothing reads, with its messages
#[utoipa::path(delete, path = "/v1/topics/{name}", params(("name" = String, Path)),
    responses((status = 204)))]
async fn delete_topic(State(api): State<Api>, Named(name): Named) -> Result<StatusCode> {
    api.change(Command::DeleteTopic { name }).await
}
