//! FindCoordinator and InitProducerId, which are also where a transactional producer is turned away.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    FindCoordinatorRequest, FindCoordinatorResponse, InitProducerIdRequest, InitProducerIdResponse,
};

use crate::error::{Code, Failure, NO_TRANSACTIONS, Outcome, Result};
use crate::session::{NODE_ID, Session};

const TRANSACTION: i8 = 1;
const FIRST_BATCHED_VERSION: i16 = 4;

/// Most clients retry every code but one until they time out. Java's gives up on any, and shows
/// the message for all but that one.
fn refuse_transactions<T>(session: &Session) -> Result<T> {
    tracing::warn!(peer = %session.peer, client = ?session.client_id, "{NO_TRANSACTIONS}");
    let code = match session.software.as_str() {
        "apache-kafka-java" => Code::UnsupportedVersion,
        _ => Code::TransactionalIdAuthorizationFailed,
    };
    Err(Failure::new(code, NO_TRANSACTIONS))
}

pub async fn find_coordinator(
    session: &Session,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let found = match request.key_type {
        TRANSACTION => refuse_transactions(session),
        _ => Ok((NODE_ID, session.host(), session.port())),
    };
    let (code, message) = (found.code(), found.message());
    let (node, host, port) = found.unwrap_or(((-1).into(), "".into(), -1));
    if session.version < FIRST_BATCHED_VERSION {
        let answer =
            FindCoordinatorResponse::default().with_error_code(code).with_error_message(message);
        return answer.with_node_id(node).with_host(host).with_port(port);
    }
    let each = Coordinator::default().with_error_code(code).with_error_message(message);
    let each = each.with_node_id(node).with_host(host).with_port(port);
    let coordinators = request.coordinator_keys.into_iter().map(|key| each.clone().with_key(key));
    FindCoordinatorResponse::default().with_coordinators(coordinators.collect())
}

/// Ids are random. They need no journaling, and do not repeat even if a data folder is replaced.
pub async fn init_producer_id(
    session: &Session,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let id = match request.transactional_id {
        Some(_) => refuse_transactions(session),
        None => Ok(fastrand::i64(0..)),
    };
    let answer = InitProducerIdResponse::default().with_error_code(id.code());
    let (id, epoch) = id.map_or((-1, -1), |id| (id, 0));
    answer.with_producer_id(id.into()).with_producer_epoch(epoch)
}
