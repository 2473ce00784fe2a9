//! Reading requests. These stand in for axum's extractors so that every refusal is JSON.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use bytesize::ByteSize;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use verdict_node::rules::{DEFAULT_VHOST, Name};

use crate::Api;
use crate::error::{ApiError, Result};
use crate::model::VHOST_HEADER;

/// For bodies that hold neither a message nor a plugin.
const MAX_BODY_BYTES: u64 = 16 << 20;
const DRAIN_TIME: Duration = Duration::from_secs(2);

#[derive(FromRequestParts)]
#[from_request(via(axum::extract::Path), rejection(ApiError))]
pub struct Path<T>(pub T);

#[derive(FromRequestParts)]
#[from_request(via(axum::extract::Query), rejection(ApiError))]
pub struct Query<T>(pub T);

/// The vhost that the request names in its header, or else the default one.
pub struct Vhost(pub Arc<str>);

/// The `name` in the path, within the request's vhost.
pub struct Named(pub Name);

impl FromRequestParts<Api> for Vhost {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Vhost> {
        let Some(header) = parts.headers.get(VHOST_HEADER) else {
            return Ok(Vhost(DEFAULT_VHOST.into()));
        };
        let vhost = percent_encoding::percent_decode(header.as_bytes()).decode_utf8_lossy();
        api.broker.catalog(|catalog| catalog.vhost(&vhost).map(drop))?;
        Ok(Vhost(vhost.into()))
    }
}

impl FromRequestParts<Api> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Named> {
        let Vhost(vhost) = Vhost::from_request_parts(parts, api).await?;
        let Path(name) = Path::<String>::from_request_parts(parts, api).await?;
        Ok(Named(Name::new(&vhost, &name)))
    }
}

/// A JSON body, whatever its content type says. No body at all reads as `{}`.
pub struct Input<T>(pub T);

impl From<PathRejection> for ApiError {
    fn from(rejection: PathRejection) -> ApiError {
        ApiError::invalid(rejection.body_text())
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> ApiError {
        ApiError::invalid(rejection.body_text())
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Input<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Input<T>> {
        let too_large =
            || ApiError::too_large(format!("the body is larger than {}", ByteSize(MAX_BODY_BYTES)));
        parse(&read(request.into_body(), MAX_BODY_BYTES).await?.ok_or_else(too_large)?).map(Input)
    }
}

pub fn parse<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(|error| ApiError::invalid(format!("the JSON is not what is expected: {error}")))
}

pub fn cut_off(error: axum::Error) -> ApiError {
    ApiError::invalid(format!("the body was cut off: {error}"))
}

/// The whole body, or `None` if it is longer than `limit`.
pub async fn read(body: Body, limit: u64) -> Result<Option<Vec<u8>>> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await.transpose().map_err(cut_off)? {
        if (bytes.len() + chunk.len()) as u64 > limit {
            drain(chunks).await;
            return Ok(None);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(Some(bytes))
}

/// Discards the rest of a refused body, for a while. Most clients read the answer only once they
/// have sent everything, and would otherwise see a broken pipe instead of the reason.
pub async fn drain(mut chunks: BodyDataStream) {
    let to_end = async { while let Some(Ok(_)) = chunks.next().await {} };
    let _ = tokio::time::timeout(DRAIN_TIME, to_end).await;
}
