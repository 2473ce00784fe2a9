//! Pull consumers: lease, then ack, nack or reject.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::rules::{LeaseId, Name, SubscriptionId, Verdict};
use verdict_node::{Pull, Pulled, Receipt};

use super::read::render;
use super::{answer_bytes, wait_of};
use crate::Api;
use crate::error::{ApiError, Result};
use crate::extract::{Input, Named};
use crate::model::{LeaseRequest, MessageList, MessageView, Settled, Verdicts};

const MAX_LEASED: u64 = 10_000;
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const MAX_LEASE: Duration = Duration::from_secs(12 * 60 * 60);
const MAX_DELAY: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MAX_CONSUMER_NAME_BYTES: usize = 255;

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(lease_messages))
        .routes(routes!(ack_messages))
        .routes(routes!(nack_messages))
        .routes(routes!(reject_messages))
}

fn write_receipt(receipt: Receipt) -> String {
    format!("{:x}-{:x}", receipt.lease.0, receipt.place)
}

fn parse_receipt(text: &str) -> Result<Receipt> {
    let number = |hex| u64::from_str_radix(hex, 16).ok();
    let parts = text.split_once('-').and_then(|(lease, place)| number(lease).zip(number(place)));
    let (lease, place) =
        parts.ok_or_else(|| ApiError::invalid(format!("{text:?} is not a receipt")))?;
    Ok(Receipt { lease: LeaseId(lease), place })
}

fn pull_of(request: LeaseRequest) -> Result<Pull> {
    let pull = Pull {
        only: None,
        consumer: request.consumer.as_deref().unwrap_or("http").into(),
        max: request.max.unwrap_or(1),
        max_bytes: answer_bytes(request.max_bytes, 4 << 20),
        lease_for: request.lease.map_or(DEFAULT_LEASE, |span| span.0),
        wait: wait_of(request.wait)?,
    };
    let problem = if !(1..=MAX_LEASED).contains(&pull.max) {
        "max must be from 1 to 10000"
    } else if !(Duration::from_millis(1)..=MAX_LEASE).contains(&pull.lease_for) {
        "lease must be from 1ms to 12h"
    } else if pull.consumer.len() > MAX_CONSUMER_NAME_BYTES {
        "a consumer's name can have at most 255 bytes"
    } else {
        return Ok(pull);
    };
    Err(ApiError::invalid(problem))
}

fn open_queue(api: &Api, name: &Name) -> Result<SubscriptionId> {
    Ok(api.broker.catalog(|catalog| Ok(catalog.queue_open_to(name, None)?.id))?)
}

/// Lease messages
///
/// Each must be acked, nacked or rejected before the lease ends, or it counts an attempt and is
/// delivered again. Under an order, a partition or a key has only one message out at a time.
#[utoipa::path(post, path = "/v1/queues/{name}/lease", params(("name" = String, Path)),
    request_body = LeaseRequest, responses((status = 200, body = MessageList)))]
async fn lease_messages(
    State(api): State<Api>,
    Named(name): Named,
    Input(request): Input<LeaseRequest>,
) -> Result<Response> {
    let pulled =
        api.unless_stopping(api.broker.pull(open_queue(&api, &name)?, pull_of(request)?)).await?;
    render(move || {
        let mut views = Vec::new();
        for Pulled { lease, messages } in &pulled {
            for message in messages.iter() {
                let message = message?;
                let receipt =
                    Some(write_receipt(Receipt { lease: lease.id, place: message.place }));
                let attempt = Some(lease.attempt(message.place));
                let view = MessageView::from(message.revived());
                views.push(MessageView { receipt, attempt, ..view });
            }
        }
        Ok(Json(MessageList { messages: views }).into_response())
    })
    .await
}

async fn settle(
    api: Api,
    queue: &Name,
    receipts: &[String],
    verdict: Verdict,
) -> Result<Json<Settled>> {
    let receipts = receipts.iter().map(|text| parse_receipt(text)).collect::<Result<_>>()?;
    let (settled, stale) = api.broker.settle(open_queue(&api, queue)?, receipts, verdict).await?;
    if settled == 0 && !stale.is_empty() {
        let why = "the lease has ended, or the message already has a verdict";
        return Err(ApiError::new(StatusCode::CONFLICT, "stale", why));
    }
    Ok(Json(Settled { settled, stale: stale.into_iter().map(write_receipt).collect() }))
}

/// Ack messages: they are done
///
/// For all three verdicts, the answer comes once they are synced, and is 409 if none took effect.
#[utoipa::path(post, path = "/v1/queues/{name}/ack", params(("name" = String, Path)),
    request_body = Verdicts, responses((status = 200, body = Settled)))]
async fn ack_messages(
    State(api): State<Api>,
    Named(name): Named,
    Input(verdicts): Input<Verdicts>,
) -> Result<Json<Settled>> {
    settle(api, &name, &verdicts.receipts, Verdict::Ack).await
}

/// Nack messages: deliver them again later
#[utoipa::path(post, path = "/v1/queues/{name}/nack", params(("name" = String, Path)),
    request_body = Verdicts, responses((status = 200, body = Settled)))]
async fn nack_messages(
    State(api): State<Api>,
    Named(name): Named,
    Input(Verdicts { receipts, reason, after }): Input<Verdicts>,
) -> Result<Json<Settled>> {
    let (reason, after) = (reason.unwrap_or_else(|| "nacked".into()), after.map(|span| span.0));
    if after > Some(MAX_DELAY) {
        return Err(ApiError::invalid("after can be at most 30days"));
    }
    settle(api, &name, &receipts, Verdict::Nack { reason, after }).await
}

/// Reject messages: they are dead at once
#[utoipa::path(post, path = "/v1/queues/{name}/reject", params(("name" = String, Path)),
    request_body = Verdicts, responses((status = 200, body = Settled)))]
async fn reject_messages(
    State(api): State<Api>,
    Named(name): Named,
    Input(Verdicts { receipts, reason, .. }): Input<Verdicts>,
) -> Result<Json<Settled>> {
    settle(api, &name, &receipts, Verdict::Reject(reason.unwrap_or_else(|| "rejected".into())))
        .await
}
