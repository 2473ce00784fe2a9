//! The one place where the broker's errors get Kafka's codes.

pub use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use verdict_node::rules::group::Refusal;
use verdict_node::rules::{self, Kind};
use verdict_node::{Error, Unfit};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub const NO_TRANSACTIONS: &str = "Verdict does not support transactions; unset transactional.id";
/// A message may quote what a client sent, and may be repeated for each of its partitions.
const MAX_MESSAGE_BYTES: usize = 400;

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Code,
    pub message: StrBytes,
}

/// How an answer tells of success or failure.
pub trait Outcome {
    fn code(&self) -> i16;
    fn message(&self) -> Option<StrBytes>;
}

impl<T> Outcome for Result<T> {
    fn code(&self) -> i16 {
        self.as_ref().err().map_or(0, |failure| failure.code.code())
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err().map(|failure| failure.message.clone())
    }
}

impl Failure {
    pub fn new(code: Code, message: impl ToString) -> Failure {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Failure { code, message: message.into() }
    }

    pub fn invalid(message: impl ToString) -> Failure {
        Failure::new(Code::InvalidRequest, message)
    }

    /// The same cause, under a code that says more for this request.
    pub fn coded(self, code: Code) -> Failure {
        Failure { code, ..self }
    }

    /// A group's clients have other codes for trouble that will pass.
    pub fn of_group(error: Error) -> Failure {
        let failure = Failure::from(error);
        if failure.code.is_retriable() {
            failure.coded(Code::CoordinatorNotAvailable)
        } else {
            failure
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let code = match &error {
            Error::Refused(refusal) => return refusal.clone().into(),
            Error::TooLarge { .. } => Code::MessageTooLarge,
            Error::QueueFull(_) => Code::PolicyViolation,
            Error::Stopping | Error::OutcomeUnknown => Code::NotLeaderOrFollower,
            Error::DiskFull { .. } | Error::Failed(_) => Code::KafkaStorageError,
            Error::Store(_) | Error::Malformed(..) => Code::CorruptMessage,
        };
        Failure::new(code, error)
    }
}

impl From<rules::Error> for Failure {
    fn from(error: rules::Error) -> Failure {
        use rules::Error::*;
        let code = match &error {
            NotFound(Kind::Group, _) => Code::GroupIdNotFound,
            NotFound(..) | Stale(_) => Code::UnknownTopicOrPartition,
            Exists(Kind::Topic, _) => Code::TopicAlreadyExists,
            Invalid(_) => Code::InvalidRequest,
            Exists(..) | Forbidden(_) | Locked(_) | Conflict(_) => Code::PolicyViolation,
            OutOfSequence { .. } => Code::OutOfOrderSequenceNumber,
            OldProducerEpoch => Code::InvalidProducerEpoch,
            Storage(_) => Code::KafkaStorageError,
            Group(Refusal::UnknownMember) => Code::UnknownMemberId,
            Group(Refusal::JoinAs(_)) => Code::MemberIdRequired,
            Group(Refusal::InstanceTakenOver) => Code::FencedInstanceId,
            Group(Refusal::InstanceInUse) => Code::UnreleasedInstanceId,
            Group(Refusal::OldGeneration) => Code::IllegalGeneration,
            Group(Refusal::StaleEpoch) => Code::StaleMemberEpoch,
            Group(Refusal::Fenced) => Code::FencedMemberEpoch,
            Group(Refusal::Rebalancing) => Code::RebalanceInProgress,
            Group(Refusal::NothingInCommon | Refusal::OtherProtocol(_)) => {
                Code::InconsistentGroupProtocol
            }
            Group(Refusal::NotEmpty) => Code::NonEmptyGroup,
        };
        Failure::new(code, error)
    }
}

impl From<Unfit> for Failure {
    fn from(unfit: Unfit) -> Failure {
        let code = match unfit {
            Unfit::Corrupt(_) => Code::CorruptMessage,
            Unfit::Invalid(_) => Code::InvalidRecord,
            Unfit::TooLarge(_) => Code::MessageTooLarge,
        };
        Failure::new(code, unfit)
    }
}
