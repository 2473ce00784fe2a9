//! Why the broker did not do something. Each front end maps these to its own codes, once.

use std::sync::Arc;

use bytesize::ByteSize;
use verdict_store::batch::Malformed;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing changed.
    #[error(transparent)]
    Refused(#[from] verdict_core::Error),
    #[error("the message is larger than the limit of {}", ByteSize(*limit))]
    TooLarge { limit: u64 },
    /// Nothing changed; try again when there is space.
    #[error("the broker's disk is nearly full ({} free), so it stores no new messages", ByteSize(*free))]
    DiskFull { free: u64 },
    /// Nothing changed; try again when its consumers have caught up.
    #[error("the queue {0:?} is full, and refuses what does not fit")]
    QueueFull(verdict_core::Name),
    /// Stored messages cannot be read. The rest of the broker goes on.
    #[error(transparent)]
    Store(#[from] verdict_store::Error),
    #[error("in partition {1} of {0:?}, {2}")]
    Malformed(Arc<str>, u32, Malformed),
    /// Nothing changed; try again when the broker is back.
    #[error("the broker is stopping")]
    Stopping,
    /// The change may or may not be there after a restart.
    #[error("the broker failed before it could confirm this, so it may or may not have happened")]
    OutcomeUnknown,
    #[error("the broker has failed: {0}")]
    Failed(String),
}

impl Error {
    pub fn invalid(problem: impl Into<String>) -> Error {
        Error::Refused(verdict_core::Error::Invalid(problem.into()))
    }
}
