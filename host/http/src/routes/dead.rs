//! Dead letters.

use std::ops::Range;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::rules::Command;

use super::read::{render, views};
use crate::Api;
use crate::error::Result;
use crate::extract::{Input, Named, Query};
use crate::model::{Count, DeadQuery, DeadSelection, MessageList};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_dead_letters))
        .routes(routes!(redrive_dead_letters))
        .routes(routes!(purge_dead_letters))
}

fn offsets_of(selection: &DeadSelection) -> Range<u64> {
    selection.id.map_or(0..u64::MAX, |id| id..id.saturating_add(1))
}

/// List the dead letters of a queue or handler, oldest first
#[utoipa::path(get, path = "/v1/subscriptions/{name}/dead", params(("name" = String, Path), DeadQuery),
    responses((status = 200, body = MessageList)))]
async fn list_dead_letters(
    State(api): State<Api>,
    Named(name): Named,
    Query(query): Query<DeadQuery>,
) -> Result<Response> {
    let limit = query.limit.unwrap_or(1000);
    let letters = api.broker.dead_letters(&name, query.from_id, limit, 4 << 20).await?;
    render(move || Ok(Json(MessageList { messages: views(&letters)? }).into_response())).await
}

/// Deliver dead letters again, to their own subscription alone, with fresh attempts
#[utoipa::path(post, path = "/v1/subscriptions/{name}/dead/redrive", params(("name" = String, Path)),
    request_body = DeadSelection, responses((status = 200, body = Count)))]
async fn redrive_dead_letters(
    State(api): State<Api>,
    Named(name): Named,
    Input(selection): Input<DeadSelection>,
) -> Result<Json<Count>> {
    let reply =
        api.broker.commit(Command::Redrive { name, offsets: offsets_of(&selection) }).await?;
    Ok(Json(Count { messages: reply.messages() }))
}

/// Delete dead letters
#[utoipa::path(post, path = "/v1/subscriptions/{name}/dead/purge", params(("name" = String, Path)),
    request_body = DeadSelection, responses((status = 200, body = Count)))]
async fn purge_dead_letters(
    State(api): State<Api>,
    Named(name): Named,
    Input(selection): Input<DeadSelection>,
) -> Result<Json<Count>> {
    let reply =
        api.broker.commit(Command::PurgeDead { name, offsets: offsets_of(&selection) }).await?;
    Ok(Json(Count { messages: reply.messages() }))
}
