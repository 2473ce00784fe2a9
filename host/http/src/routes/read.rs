//! Fetching by offset, and turning stored messages into JSON.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::rules::Name;
use verdict_node::{Fetch, Fetched, Messages};

use super::{answer_bytes, wait_of};
use crate::Api;
use crate::error::Result;
use crate::extract::{Path, Query, Vhost};
use crate::model::{FetchQuery, MessageView, Page};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(fetch_messages))
}

pub fn views(parts: &[Messages]) -> Result<Vec<MessageView<'_>>> {
    parts.iter().flat_map(Messages::iter).map(|message| Ok(message?.into())).collect()
}

/// Builds a large answer away from the network threads.
pub async fn render(build: impl FnOnce() -> Result<Response> + Send + 'static) -> Result<Response> {
    tokio::task::spawn_blocking(build).await.map_err(|_| verdict_node::Error::Stopping)?
}

/// Fetch messages by offset
#[utoipa::path(get, path = "/v1/topics/{name}/partitions/{partition}/messages",
    params(("name" = String, Path), ("partition" = u32, Path), FetchQuery),
    responses((status = 200, body = Page)))]
async fn fetch_messages(
    State(api): State<Api>,
    Vhost(vhost): Vhost,
    Path((topic, partition)): Path<(String, u32)>,
    Query(query): Query<FetchQuery>,
) -> Result<Response> {
    let (max_bytes, wait) = (answer_bytes(query.max_bytes, 1 << 20), wait_of(query.wait)?);
    let fetch = Fetch {
        topic: Name::new(&vhost, &topic),
        partition,
        offset: query.offset,
        max_bytes,
        wait,
    };
    let Fetched { messages, next_offset, stored } =
        api.unless_stopping(api.broker.fetch(fetch)).await?;
    render(move || {
        let page = Page { messages: views(&messages)?, next_offset, end_offset: stored.end };
        Ok(Json(page).into_response())
    })
    .await
}
