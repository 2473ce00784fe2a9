//! The HTTP API. It translates between JSON and the broker, and holds no delivery rules.
//! [`model`] has the bodies, which the command line shares.

mod error;
mod extract;
mod guard;
mod key_field;
mod lines;
pub mod model;
mod routes;

use axum::http::StatusCode;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::sync::watch;
use verdict_node::Broker;
use verdict_node::rules::Command;
use verdict_runtime::Runtime;

use error::ApiError;

#[derive(Clone)]
struct Api {
    broker: Broker,
    runtime: Runtime,
    stopping: watch::Receiver<bool>,
}

/// Serves until `stopping` turns true and the requests in progress are answered.
pub async fn serve(
    listener: TcpListener,
    broker: Broker,
    runtime: Runtime,
    stopping: watch::Receiver<bool>,
) -> std::io::Result<()> {
    let api = Api { broker, runtime, stopping };
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    axum::serve(listener, routes::router(api.clone())).with_graceful_shutdown(api.stopped()).await
}

impl Api {
    async fn stopped(mut self) {
        let _ = self.stopping.wait_for(|&stopping| stopping).await;
    }

    /// Commits a change that has nothing to report.
    async fn change(&self, command: Command) -> Result<StatusCode, ApiError> {
        self.broker.commit(command).await?;
        Ok(StatusCode::NO_CONTENT)
    }

    /// Runs something that may wait for long, unless the broker stops first.
    async fn unless_stopping<T, E: Into<ApiError>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, ApiError> {
        tokio::select! {
            biased;
            result = work => result.map_err(Into::into),
            () = self.clone().stopped() => Err(verdict_node::Error::Stopping.into()),
        }
    }
}
