//! What an operator can do to a queue or a handler alike.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::rules::Command;

use crate::Api;
use crate::error::Result;
use crate::extract::{Input, Named};
use crate::model::{Count, MessageAddress, Replay};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(replay))
        .routes(routes!(retry_now))
        .routes(routes!(dead_letter_now))
}

/// Stop delivering to a queue or handler
#[utoipa::path(post, path = "/v1/subscriptions/{name}/pause", params(("name" = String, Path)),
    responses((status = 204)))]
async fn pause(State(api): State<Api>, Named(name): Named) -> Result<StatusCode> {
    api.change(Command::Pause { name, paused: true }).await
}

/// Deliver to a paused queue or handler again
#[utoipa::path(post, path = "/v1/subscriptions/{name}/resume", params(("name" = String, Path)),
    responses((status = 204)))]
async fn resume(State(api): State<Api>, Named(name): Named) -> Result<StatusCode> {
    api.change(Command::Pause { name, paused: false }).await
}

/// Start a queue or handler over from a position
///
/// Its leases and retries end. The answer is how many messages will run.
#[utoipa::path(post, path = "/v1/subscriptions/{name}/replay", params(("name" = String, Path)),
    request_body = Replay, responses((status = 200, body = Count)))]
async fn replay(
    State(api): State<Api>,
    Named(name): Named,
    Input(replay): Input<Replay>,
) -> Result<Json<Count>> {
    Ok(Json(Count { messages: api.broker.replay(&name, replay.from.0).await? }))
}

/// Retry a delayed or blocked message now
#[utoipa::path(post, path = "/v1/subscriptions/{name}/retry", params(("name" = String, Path)),
    request_body = MessageAddress, responses((status = 204)))]
async fn retry_now(
    State(api): State<Api>,
    Named(name): Named,
    Input(at): Input<MessageAddress>,
) -> Result<StatusCode> {
    api.broker.retry_now(&name, at.topic.as_deref(), at.partition, at.offset).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Make a dead letter of an unsettled message now
#[utoipa::path(post, path = "/v1/subscriptions/{name}/dead-letter", params(("name" = String, Path)),
    request_body = MessageAddress, responses((status = 204)))]
async fn dead_letter_now(
    State(api): State<Api>,
    Named(name): Named,
    Input(at): Input<MessageAddress>,
) -> Result<StatusCode> {
    api.broker.dead_letter_now(&name, at.topic.as_deref(), at.partition, at.offset).await?;
    Ok(StatusCode::NO_CONTENT)
}
