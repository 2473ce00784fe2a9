//! Exceptions, and the one place where the broker's errors get their reply codes.

use std::fmt::Display;

use verdict_node::rules::amqp::Syntax;
use verdict_node::rules::{self, Kind};

pub type Result<T, E = Exception> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

#[derive(Debug)]
pub struct Exception {
    pub code: Code,
    pub text: String,
    /// The class and method that caused it, or zeros.
    pub cause: (u16, u16),
}

impl Code {
    pub fn because(self, why: impl Display) -> Exception {
        let name = match self {
            Code::ConnectionForced => "CONNECTION_FORCED",
            Code::AccessRefused => "ACCESS_REFUSED",
            Code::NotFound => "NOT_FOUND",
            Code::ResourceLocked => "RESOURCE_LOCKED",
            Code::PreconditionFailed => "PRECONDITION_FAILED",
            Code::FrameError => "FRAME_ERROR",
            Code::CommandInvalid => "COMMAND_INVALID",
            Code::ChannelError => "CHANNEL_ERROR",
            Code::UnexpectedFrame => "UNEXPECTED_FRAME",
            Code::NotAllowed => "NOT_ALLOWED",
            Code::NotImplemented => "NOT_IMPLEMENTED",
            Code::InternalError => "INTERNAL_ERROR",
        };
        Exception { code: self, text: format!("{name} - {why}"), cause: (0, 0) }
    }

    pub fn closes_only_its_channel(self) -> bool {
        (400..500).contains(&(self as u16))
    }
}

impl Exception {
    pub fn caused_by(self, cause: (u16, u16)) -> Exception {
        Exception { cause, ..self }
    }
}

impl From<Syntax> for Exception {
    fn from(syntax: Syntax) -> Exception {
        Code::FrameError.because(syntax)
    }
}

impl From<rules::Error> for Exception {
    fn from(error: rules::Error) -> Exception {
        use rules::Error::*;
        let code = match &error {
            NotFound(Kind::Vhost, _) => Code::ConnectionForced,
            // Some programs look for these very words.
            NotFound(kind, name) => {
                return Code::NotFound
                    .because(format!("no {kind} '{name}' in vhost '{}'", name.vhost));
            }
            Stale(_) => Code::NotFound,
            Forbidden(_) => Code::AccessRefused,
            Locked(_) => Code::ResourceLocked,
            Exists(..) | Invalid(_) | Conflict(_) => Code::PreconditionFailed,
            Storage(_) | OutOfSequence { .. } | OldProducerEpoch | Group(_) => Code::InternalError,
        };
        code.because(error)
    }
}

impl From<verdict_node::Error> for Exception {
    fn from(error: verdict_node::Error) -> Exception {
        use verdict_node::Error::*;
        match error {
            Refused(refusal) => refusal.into(),
            TooLarge { .. } | QueueFull(_) => Code::PreconditionFailed.because(error),
            Stopping => Code::ConnectionForced.because(error),
            DiskFull { .. } | Store(_) | Malformed(..) | OutcomeUnknown | Failed(_) => {
                Code::InternalError.because(error)
            }
        }
    }
}
