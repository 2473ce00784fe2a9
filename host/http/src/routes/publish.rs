//! Publishing one message, or a stream of lines.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, BodyDataStream};
use axum::extract::State;
use futures_util::StreamExt;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::{NewMessage, Publisher};

use crate::Api;
use crate::error::{ApiError, Result};
use crate::extract::{self, Named, Query};
use crate::lines::Lines;
use crate::model::{LinesQuery, MessageInput, Published, PublishedLines, longest_line};

/// How long buffered lines wait for more before they are committed.
const LINGER: Duration = Duration::from_millis(2);

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(publish_message)).routes(routes!(publish_lines))
}

/// Publish one message
///
/// The answer comes once the message is synced to disk.
#[utoipa::path(post, path = "/v1/topics/{name}/messages", params(("name" = String, Path)),
    request_body = MessageInput, responses((status = 200, body = Published)))]
async fn publish_message(
    State(api): State<Api>,
    Named(name): Named,
    body: Body,
) -> Result<Json<Published>> {
    let limit = api.broker.config().max_message_bytes;
    let body = extract::read(body, longest_line(limit)).await?;
    let body = body.ok_or(verdict_node::Error::TooLarge { limit })?;
    let mut publisher = api.broker.publisher(&name)?;
    let partition = extract::parse::<MessageInput<'_>>(&body)?.with(|m| Ok(publisher.push(m)?))?;
    Ok(Json(Published { partition, offset: publisher.commit_one().await? }))
}

/// Publish a stream of lines, a message each
///
/// The body can be of any length, and lines are committed as they arrive. Blank lines are skipped.
/// Publishing stops at the first bad line: the error names it, and says how many were published.
#[utoipa::path(post, path = "/v1/topics/{name}/lines", params(("name" = String, Path), LinesQuery),
    request_body(content = String, content_type = "text/plain"),
    responses((status = 200, body = PublishedLines)))]
async fn publish_lines(
    State(api): State<Api>,
    Named(name): Named,
    Query(query): Query<LinesQuery>,
    body: Body,
) -> Result<Json<PublishedLines>> {
    let mut chunks = body.into_data_stream();
    let result = async {
        query.format.check(query.key_field.as_deref())?;
        let limit = api.broker.config().max_message_bytes;
        let mut intake = Intake { publisher: api.broker.publisher(&name)?, query: &query, limit };
        let read = intake.read(&api, &mut chunks).await;
        let (published, confirmed) = intake.publisher.finish().await;
        let next_line = confirmed.map_err(ApiError::from).and(read).map_err(|mut error| {
            error.failure.published = Some(published);
            error
        })?;
        Ok(Json(PublishedLines { published, next_line }))
    };
    let result = result.await;
    if result.is_err() {
        extract::drain(chunks).await;
    }
    result
}

struct Intake<'a> {
    publisher: Publisher,
    query: &'a LinesQuery,
    limit: u64,
}

impl Intake<'_> {
    /// Returns the number after the last line's.
    async fn read(&mut self, api: &Api, chunks: &mut BodyDataStream) -> Result<u64> {
        let max_len = longest_line(self.limit) as usize;
        let mut lines = Lines::new(self.query.first_line.unwrap_or(1), max_len);
        loop {
            let chunk = if self.publisher.is_empty() {
                api.unless_stopping(async { Ok::<_, ApiError>(chunks.next().await) }).await?
            } else if let Ok(chunk) = tokio::time::timeout(LINGER, chunks.next()).await {
                chunk
            } else {
                self.publisher.flush().await?;
                continue;
            };
            let chunk = chunk.transpose().map_err(extract::cut_off)?;
            let fed = match &chunk {
                Some(chunk) => lines.feed(chunk, |_, line| self.push(line)),
                None => lines.finish(|_, line| self.push(line)),
            };
            fed.map_err(|mut error| {
                error.failure.error.insert_str(0, &format!("line {}: ", lines.number));
                error
            })?;
            if chunk.is_none() {
                return Ok(lines.number);
            }
            if self.publisher.is_due() {
                self.publisher.flush().await?;
            }
        }
    }

    fn push(&mut self, line: &[u8]) -> Result<()> {
        let Intake { publisher, query, limit } = self;
        if line.len() as u64 > longest_line(*limit) {
            return Err(verdict_node::Error::TooLarge { limit: *limit }.into());
        }
        query.format.read(line, query.key_field.as_deref(), |message| {
            publisher
                .push(NewMessage { partition: message.partition.or(query.partition), ..message })?;
            Ok(())
        })
    }
}
