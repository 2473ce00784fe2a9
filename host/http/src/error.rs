//! The one place where errors get their status and code.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use verdict_node::rules;

use crate::model::Failure;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    pub failure: Failure,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &str, error: impl ToString) -> ApiError {
        let failure = Failure { code: code.into(), error: error.to_string(), published: None };
        ApiError { status, failure }
    }

    pub fn invalid(error: impl ToString) -> ApiError {
        ApiError::new(StatusCode::BAD_REQUEST, "invalid", error)
    }

    pub fn too_large(error: impl ToString) -> ApiError {
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", error)
    }
}

impl From<verdict_node::Error> for ApiError {
    fn from(error: verdict_node::Error) -> ApiError {
        use rules::Error as Refusal;
        use verdict_node::Error::*;

        let (status, code) = match &error {
            Refused(Refusal::Invalid(_)) => return ApiError::invalid(error),
            TooLarge { .. } => return ApiError::too_large(error),
            Refused(Refusal::NotFound(..)) => (StatusCode::NOT_FOUND, "not_found"),
            Refused(Refusal::Exists(..)) => (StatusCode::CONFLICT, "exists"),
            Refused(Refusal::Forbidden(_)) => (StatusCode::FORBIDDEN, "forbidden"),
            QueueFull(_) => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
            Refused(
                Refusal::Conflict(_)
                | Refusal::Locked(_)
                | Refusal::Group(_)
                | Refusal::OutOfSequence { .. }
                | Refusal::OldProducerEpoch,
            ) => (StatusCode::CONFLICT, "conflict"),
            Refused(Refusal::Stale(_)) => (StatusCode::CONFLICT, "stale"),
            DiskFull { .. } => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
            Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
            OutcomeUnknown => (StatusCode::INTERNAL_SERVER_ERROR, "outcome_unknown"),
            Refused(Refusal::Storage(_)) | Store(_) | Malformed(..) | Failed(_) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "storage")
            }
        };
        ApiError::new(status, code, error)
    }
}

impl From<verdict_runtime::Error> for ApiError {
    fn from(error: verdict_runtime::Error) -> ApiError {
        match error {
            verdict_runtime::Error::Broker(error) => error.into(),
            verdict_runtime::Error::Unfit(_) => ApiError::invalid(error),
            verdict_runtime::Error::Host(_) => {
                ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "runtime", error)
            }
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self.failure)).into_response()
    }
}
