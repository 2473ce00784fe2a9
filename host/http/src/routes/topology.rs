//! Administration of vhosts, exchanges, bindings and policies.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::rules::Command;
use verdict_node::rules::routing::Destination;

use crate::Api;
use crate::error::Result;
use crate::extract::{Input, Named, Path, Vhost};
use crate::model::{
    BindingBody, DestinationType, ExchangeOptions, ExchangeView, PolicyBody, PolicyView,
    VhostOptions, VhostView,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_vhosts))
        .routes(routes!(create_vhost, delete_vhost))
        .routes(routes!(list_exchanges))
        .routes(routes!(declare_exchange, delete_exchange))
        .routes(routes!(list_bindings, bind))
        .routes(routes!(unbind))
        .routes(routes!(list_policies))
        .routes(routes!(set_policy, delete_policy))
}

/// List vhosts
#[utoipa::path(get, path = "/v1/vhosts", responses((status = 200, body = Vec<VhostView>)))]
async fn list_vhosts(State(api): State<Api>) -> Result<Json<Vec<VhostView>>> {
    Ok(Json(api.broker.catalog(|catalog| {
        let views = catalog.vhosts.iter().map(|(name, vhost)| VhostView {
            name: name.to_string(),
            queues: catalog.subscriptions.within(name).count(),
            exchanges: vhost.exchanges.len(),
            default_queue_type: if vhost.quorum_by_default { "quorum" } else { "classic" }.into(),
        });
        Ok(views.collect())
    })?))
}

/// Create a vhost, or change its default queue type
#[utoipa::path(put, path = "/v1/vhosts/{name}", params(("name" = String, Path)),
    request_body = VhostOptions, responses((status = 204)))]
async fn create_vhost(
    State(api): State<Api>,
    Path(name): Path<String>,
    Input(VhostOptions { default_queue_type }): Input<VhostOptions>,
) -> Result<StatusCode> {
    api.change(Command::CreateVhost { name: name.into(), default_queue_type }).await
}

/// Delete a vhost and everything in it
#[utoipa::path(delete, path = "/v1/vhosts/{name}", params(("name" = String, Path)), responses((status = 204)))]
async fn delete_vhost(State(api): State<Api>, Path(name): Path<String>) -> Result<StatusCode> {
    api.change(Command::DeleteVhost { name: name.into() }).await
}

/// List exchanges
#[utoipa::path(get, path = "/v1/exchanges", responses((status = 200, body = Vec<ExchangeView>)))]
async fn list_exchanges(
    State(api): State<Api>,
    Vhost(vhost): Vhost,
) -> Result<Json<Vec<ExchangeView>>> {
    Ok(Json(api.broker.catalog(|catalog| {
        let views = catalog.vhost(&vhost)?.exchanges.iter().map(|(name, exchange)| ExchangeView {
            name: name.to_string(),
            options: (&exchange.spec).into(),
            alternate_exchange: exchange.alternate.as_deref().map(String::from),
            bindings: exchange.bindings().count(),
        });
        Ok(views.collect())
    })?))
}

/// Create an exchange, unless an equivalent one exists
#[utoipa::path(put, path = "/v1/exchanges/{name}", params(("name" = String, Path)),
    request_body = ExchangeOptions, responses((status = 204)))]
async fn declare_exchange(
    State(api): State<Api>,
    Named(name): Named,
    Input(options): Input<ExchangeOptions>,
) -> Result<StatusCode> {
    api.change(Command::DeclareExchange { name, spec: options.spec()? }).await
}

/// Delete an exchange and its bindings
#[utoipa::path(delete, path = "/v1/exchanges/{name}", params(("name" = String, Path)), responses((status = 204)))]
async fn delete_exchange(State(api): State<Api>, Named(name): Named) -> Result<StatusCode> {
    api.change(Command::DeleteExchange { name, if_unused: false }).await
}

/// List bindings
#[utoipa::path(get, path = "/v1/bindings", responses((status = 200, body = Vec<BindingBody>)))]
async fn list_bindings(
    State(api): State<Api>,
    Vhost(vhost): Vhost,
) -> Result<Json<Vec<BindingBody>>> {
    Ok(Json(api.broker.catalog(|catalog| {
        let mut bindings = Vec::new();
        for (source, exchange) in &catalog.vhost(&vhost)?.exchanges {
            bindings.extend(exchange.bindings().map(|(key, destination, arguments)| {
                let (destination_type, destination) = match destination {
                    Destination::Queue(id) => {
                        (DestinationType::Queue, catalog.subscriptions[*id].name.to_string())
                    }
                    Destination::Exchange(name) => (DestinationType::Exchange, name.to_string()),
                };
                let (source, routing_key, arguments) =
                    (source.to_string(), key.into(), arguments.to_json());
                BindingBody { source, destination, destination_type, routing_key, arguments }
            }));
        }
        Ok(bindings)
    })?))
}

/// Bind a queue or an exchange to an exchange
#[utoipa::path(post, path = "/v1/bindings", request_body = BindingBody, responses((status = 204)))]
async fn bind(
    State(api): State<Api>,
    Vhost(vhost): Vhost,
    Input(body): Input<BindingBody>,
) -> Result<StatusCode> {
    api.change(Command::Bind { vhost, binding: body.into() }).await
}

/// Remove a binding
#[utoipa::path(post, path = "/v1/bindings/delete", request_body = BindingBody, responses((status = 204)))]
async fn unbind(
    State(api): State<Api>,
    Vhost(vhost): Vhost,
    Input(body): Input<BindingBody>,
) -> Result<StatusCode> {
    api.change(Command::Unbind { vhost, binding: body.into() }).await
}

/// List policies
#[utoipa::path(get, path = "/v1/policies", responses((status = 200, body = Vec<PolicyView>)))]
async fn list_policies(
    State(api): State<Api>,
    Vhost(vhost): Vhost,
) -> Result<Json<Vec<PolicyView>>> {
    Ok(Json(api.broker.catalog(|catalog| {
        let policies = catalog.vhost(&vhost)?.policies.iter();
        Ok(policies
            .map(|(name, policy)| PolicyView { name: name.clone(), body: policy.into() })
            .collect())
    })?))
}

/// Set a policy, which applies at once to the queues and exchanges that it matches
#[utoipa::path(put, path = "/v1/policies/{name}", params(("name" = String, Path)),
    request_body = PolicyBody, responses((status = 204)))]
async fn set_policy(
    State(api): State<Api>,
    Named(name): Named,
    Input(body): Input<PolicyBody>,
) -> Result<StatusCode> {
    api.change(Command::SetPolicy { name, policy: Some(body.policy()?) }).await
}

/// Delete a policy
#[utoipa::path(delete, path = "/v1/policies/{name}", params(("name" = String, Path)), responses((status = 204)))]
async fn delete_policy(State(api): State<Api>, Named(name): Named) -> Result<StatusCode> {
    api.change(Command::SetPolicy { name, policy: None }).await
}
