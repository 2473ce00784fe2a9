//! Deploying and inspecting handlers.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use bytesize::ByteSize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::HandlerInfo;
use verdict_node::rules::{Command, Deployment, Name, Plugin, Policy, Source, StateKey};
use verdict_runtime::{HANDLERS, HandlerCode, MAX_PLUGIN_BYTES, bundled};

use super::wait_of;
use crate::Api;
use crate::error::{ApiError, Result};
use crate::extract::{self, Named, Path, Query, Vhost};
use crate::model::{
    Deploy, Deployed, HandlerView, LogLine, LogQuery, StatePage, StateQuery, StateSizeView,
    decode_base64,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_handlers))
        .routes(routes!(deploy_handler, describe_handler, delete_handler))
        .routes(routes!(roll_back_handler))
        .routes(routes!(handler_logs))
        .routes(routes!(handler_state_sizes))
        .routes(routes!(handler_state))
}

fn view(api: &Api, info: HandlerInfo) -> HandlerView {
    let status = api.runtime.status(info.handler.id);
    let stored = api.broker.state_sizes(&info.handler.name).unwrap_or_default();
    HandlerView::new(info, status, &stored)
}

fn deployed(api: &Api, name: Name, messages: u64) -> Result<Json<Deployed>> {
    let version = api.broker.catalog(|catalog| Ok(catalog.handler(&name)?.version))?;
    Ok(Json(Deployed { name: name.to_string(), version, messages }))
}

/// List handlers
#[utoipa::path(get, path = "/v1/handlers", responses((status = 200, body = Vec<HandlerView>)))]
async fn list_handlers(
    State(api): State<Api>,
    Vhost(vhost): Vhost,
) -> Result<Json<Vec<HandlerView>>> {
    Ok(Json(api.broker.handlers(&vhost).await?.into_iter().map(|info| view(&api, info)).collect()))
}

/// Deploy a handler, or a new version of one
///
/// The code is compiled and instantiated first. If that fails, nothing changes.
#[utoipa::path(put, path = "/v1/handlers/{name}", params(("name" = String, Path)),
    request_body = Deploy, responses((status = 200, body = Deployed)))]
async fn deploy_handler(
    State(api): State<Api>,
    Named(name): Named,
    body: Body,
) -> Result<Json<Deployed>> {
    let body = extract::read(body, MAX_PLUGIN_BYTES * 3 / 2).await?.ok_or_else(|| {
        ApiError::too_large(format!(
            "the plugin is larger than the limit of {}",
            ByteSize(MAX_PLUGIN_BYTES)
        ))
    })?;
    let mut request: Deploy = extract::parse(&body)?;
    drop(body);
    let source = request.source()?;
    let (plugin, code) = compile(&api, &name, &mut request).await?;

    let _changing = api.broker.changing().await;
    let mut base = match (current(&api, &name), source) {
        (Some(old), source) => {
            Deployment { plugin, source: source.unwrap_or(old.source.clone()), ..old }
        }
        (None, Some(source)) => {
            let mut new = Deployment::new(plugin, source);
            new.policy = queue_policy(&api, &name, &new)?.unwrap_or(new.policy);
            new
        }
        (None, None) => return Err(ApiError::invalid("a new handler needs a topic or a queue")),
    };
    if let Some(queue) = queue_policy(&api, &name, &base)? {
        base.policy = Policy { retry: base.policy.retry, ..queue };
    }
    let from = request.from.take().map(|from| from.0);
    let messages = api.runtime.deploy(&name, code, request.over(base), from).await?;
    deployed(&api, name, messages)
}

fn current(api: &Api, name: &Name) -> Option<Deployment> {
    api.broker.catalog(|catalog| Ok(catalog.handler(name)?.deployment.clone())).ok()
}

fn queue_policy(api: &Api, handler: &Name, deployment: &Deployment) -> Result<Option<Policy>> {
    let Source::Queue(queue) = &deployment.source else { return Ok(None) };
    Ok(Some(api.broker.catalog(|catalog| Ok(catalog.queue(&handler.sibling(queue))?.policy))?))
}

/// The code that the request brings or names, or else the code that the handler has.
async fn compile(api: &Api, handler: &Name, request: &mut Deploy) -> Result<(Plugin, HandlerCode)> {
    let (name, bytes) = match (request.plugin.take(), request.wasm_base64.take()) {
        (name, Some(wasm)) => {
            (name.unwrap_or("upload".into()), decode_base64("wasm", &wasm)?.into())
        }
        (Some(name), None) => (name.clone(), bundled(HANDLERS, "handler", &name)?),
        (None, None) => {
            let missing = || ApiError::invalid("a new handler needs plugin or wasm_base64");
            let plugin = current(api, handler).ok_or_else(missing)?.plugin;
            (plugin.name, api.runtime.stored_code(&plugin.hash).await?)
        }
    };
    let code = api.runtime.compile_handler(bytes).await?;
    Ok((Plugin { name, hash: code.hash().into() }, code))
}

/// Describe a handler, with its partitions and what it is retrying
#[utoipa::path(get, path = "/v1/handlers/{name}", params(("name" = String, Path)),
    responses((status = 200, body = HandlerView)))]
async fn describe_handler(State(api): State<Api>, Named(name): Named) -> Result<Json<HandlerView>> {
    let info = api.broker.describe_handler(&name).await?;
    let progress = Some(api.broker.progress(info.handler.subscription).await?.into());
    Ok(Json(HandlerView { progress, ..view(&api, info) }))
}

/// Delete a handler and its own subscription; its dead letters stay
#[utoipa::path(delete, path = "/v1/handlers/{name}", params(("name" = String, Path)),
    responses((status = 204)))]
async fn delete_handler(State(api): State<Api>, Named(name): Named) -> Result<StatusCode> {
    api.change(Command::DeleteHandler { name }).await
}

/// Go back to a handler's previous code and options
#[utoipa::path(post, path = "/v1/handlers/{name}/rollback", params(("name" = String, Path)),
    responses((status = 200, body = Deployed)))]
async fn roll_back_handler(State(api): State<Api>, Named(name): Named) -> Result<Json<Deployed>> {
    let _changing = api.broker.changing().await;
    let reply = api.broker.commit(Command::Rollback { name: name.clone() }).await?;
    api.runtime.await_start(&name).await;
    deployed(&api, name, reply.messages())
}

/// Read a handler's latest output and faults
#[utoipa::path(get, path = "/v1/handlers/{name}/logs", params(("name" = String, Path), LogQuery),
    responses((status = 200, body = Vec<LogLine>)))]
async fn handler_logs(
    State(api): State<Api>,
    Named(name): Named,
    Query(query): Query<LogQuery>,
) -> Result<Json<Vec<LogLine>>> {
    let lines =
        api.unless_stopping(api.runtime.logs(&name, query.from, wait_of(query.wait)?)).await?;
    Ok(Json(lines.into_iter().map(LogLine::from).collect()))
}

/// See how much state a handler has for each partition
#[utoipa::path(get, path = "/v1/handlers/{name}/state", params(("name" = String, Path)),
    responses((status = 200, body = Vec<StateSizeView>)))]
async fn handler_state_sizes(
    State(api): State<Api>,
    Named(name): Named,
) -> Result<Json<Vec<StateSizeView>>> {
    Ok(Json(api.broker.state_sizes(&name)?.into_iter().map(StateSizeView::from).collect()))
}

/// Read a handler's state for one partition, a page at a time
#[utoipa::path(get, path = "/v1/handlers/{name}/state/{topic}/{partition}",
    params(("name" = String, Path), ("topic" = String, Path), ("partition" = u32, Path), StateQuery),
    responses((status = 200, body = StatePage)))]
async fn handler_state(
    State(api): State<Api>,
    Vhost(vhost): Vhost,
    Path((name, topic, index)): Path<(String, String, u32)>,
    Query(query): Query<StateQuery>,
) -> Result<Json<StatePage>> {
    let name = Name::new(&vhost, &name);
    let partition =
        api.broker.catalog(|catalog| catalog.topic(&name.sibling(&topic))?.partition(index))?;
    let key = query.key_base64.map(|key| decode_base64("key", &key)).transpose()?;
    let key = key.map(|key| StateKey::of(&key));
    let (entries, next) = api.broker.state_entries(&name, partition, key, query.from).await?;
    Ok(Json(StatePage::of(&topic, index, &entries, next)))
}
