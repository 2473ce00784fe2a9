//! The routes, and the OpenAPI document that is made from them.

mod consume;
mod dead;
mod groups;
mod handlers;
mod import;
mod publish;
mod queues;
mod read;
mod subscriptions;
mod topics;
mod topology;

use std::time::Duration;

use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::routing::get;
use axum::{Json, Router, middleware};
use utoipa::openapi::path::{ParameterBuilder, ParameterIn};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa::{OpenApi, PartialSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::error::{ApiError, Result};
use crate::model::{Amount, BrokerView, Failure, Size, Span, VHOST_HEADER};
use crate::{Api, guard};

const MAX_WAIT: Duration = Duration::from_secs(5 * 60);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

#[derive(OpenApi)]
#[openapi(info(title = "Verdict"), components(schemas(Amount, Failure)))]
struct Document;

pub fn router(api: Api) -> Router {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(ready))
        .routes(routes!(describe_broker))
        .merge(topics::routes())
        .merge(publish::routes())
        .merge(read::routes())
        .merge(queues::routes())
        .merge(consume::routes())
        .merge(subscriptions::routes())
        .merge(dead::routes())
        .merge(handlers::routes())
        .merge(groups::routes())
        .merge(topology::routes())
        .merge(import::routes())
        .split_for_parts();
    document.info.license = None;
    document_shared_parts(&mut document);

    let no_route = |status, code| {
        move |method: Method, uri: Uri| async move {
            let path = uri.path();
            ApiError::new(status, code, format!("there is no {method} {path}; see /openapi.json"))
        }
    };
    router
        .route("/openapi.json", get(move || async move { Json(document) }))
        .fallback(no_route(StatusCode::NOT_FOUND, "not_found"))
        .method_not_allowed_fallback(no_route(StatusCode::METHOD_NOT_ALLOWED, "invalid"))
        .layer(middleware::from_fn(guard::local_only))
        .with_state(api)
}

/// Every operation takes a vhost and fails in the same form, so that is said once, here.
fn document_shared_parts(document: &mut utoipa::openapi::OpenApi) {
    let body = ContentBuilder::new().schema(Some(Ref::from_schema_name("Failure"))).build();
    let failure = ResponseBuilder::new().description("It failed").content("application/json", body);
    let failure = failure.build();
    let vhost = ParameterBuilder::new().name(VHOST_HEADER).parameter_in(ParameterIn::Header);
    let vhost = vhost
        .description(Some("Percent-encoded. By default, /"))
        .schema(Some(String::schema()))
        .build();
    for path in document.paths.paths.values_mut() {
        let operations =
            [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), failure.clone().into());
            operation.parameters.get_or_insert_default().push(vhost.clone().into());
        }
    }
}

/// Check that the broker is up
#[utoipa::path(get, path = "/readyz", tag = "broker", responses((status = 200, body = String)))]
async fn ready() -> &'static str {
    "ready\n"
}

/// Describe the broker
#[utoipa::path(get, path = "/v1/broker", tag = "broker", responses((status = 200, body = BrokerView)))]
async fn describe_broker(State(api): State<Api>) -> Json<BrokerView> {
    let names = |bundle: &[(&str, _)]| bundle.iter().map(|(name, _)| name.to_string()).collect();
    Json(BrokerView {
        version: env!("CARGO_PKG_VERSION").into(),
        max_message_bytes: api.broker.config().max_message_bytes,
        bundled_handlers: names(verdict_runtime::HANDLERS),
        assignors: names(verdict_runtime::ASSIGNORS),
    })
}

fn wait_of(wait: Option<Span>) -> Result<Duration> {
    let wait = wait.map_or(Duration::ZERO, |span| span.0);
    if wait > MAX_WAIT { Err(ApiError::invalid("wait can be at most 5m")) } else { Ok(wait) }
}

/// A byte limit is only an upper bound, so one that is too large is lowered instead of refused.
fn answer_bytes(wanted: Option<Size>, default: u64) -> u64 {
    wanted.map_or(default, |size| size.0).min(MAX_ANSWER_BYTES)
}
