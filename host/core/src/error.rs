//! Why a command or a request was refused. The variant says what the caller can do about it.

use std::fmt;

use crate::Name;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no {0} named {1:?}")]
    NotFound(Kind, Name),
    #[error("a {0} named {1:?} already exists")]
    Exists(Kind, Name),
    /// The request is wrong in itself.
    #[error("{0}")]
    Invalid(String),
    /// The name is reserved, or others may not share what the request wants.
    #[error("{0}")]
    Forbidden(String),
    /// The queue is exclusive to another connection.
    #[error("cannot obtain exclusive access to the locked queue {0:?}")]
    Locked(Name),
    /// The request is sound, but something else has to change first.
    #[error("{0}")]
    Conflict(String),
    /// What the request refers to was deleted, or its lease or epoch is over.
    #[error("{0}")]
    Stale(&'static str),
    /// Its producer has to send the batches before it first.
    #[error("the batch has the sequence number {got}, but {expected} comes next")]
    OutOfSequence { expected: u32, got: u32 },
    #[error("the producer has sent a batch in a later epoch")]
    OldProducerEpoch,
    #[error(transparent)]
    Group(crate::group::Refusal),
    /// The tables cannot be read, so the state cannot be trusted and the broker must stop.
    #[error("{0}")]
    Storage(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Topic,
    Queue,
    Handler,
    /// Either of the last two: they share one set of names.
    Subscription,
    Exchange,
    Policy,
    Vhost,
    Group,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Kind::Topic => "topic",
            Kind::Queue => "queue",
            Kind::Handler => "handler",
            Kind::Subscription => "queue or handler",
            Kind::Exchange => "exchange",
            Kind::Policy => "policy",
            Kind::Vhost => "vhost",
            Kind::Group => "Kafka group",
        })
    }
}

/// Returns [`Error::Invalid`] with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
