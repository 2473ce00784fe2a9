//! The commit seam: commands go in, and their replies come out once they are durable and applied.

use std::sync::mpsc;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use verdict_core::{Command, Reply};

use crate::room::Reservation;
use crate::{Error, Result};

/// One for each command. A command that is refused does not undo the others.
pub type Replies = Vec<verdict_core::Result<Reply>>;

pub struct Proposal {
    pub commands: Vec<Command>,
    pub reply: oneshot::Sender<Result<Replies>>,
    pub admission: Option<Admission>,
}

/// The room that a proposal was given, which is freed when it is in the logs.
pub struct Admission {
    pub _memory: OwnedSemaphorePermit,
    pub reservations: Vec<Reservation>,
}

pub enum Work {
    Commit(Proposal),
    /// Names the last entry that the checkpoint covers.
    CheckpointWritten(u64),
    Stop,
}

/// The way to the commit thread. The channel has no bound of its own, since verdicts are proposed
/// under the engine's lock: admission bounds messages, and leases and windows bound verdicts.
pub struct Inbox(pub mpsc::Sender<Work>);

/// Commands on their way through the journal, as one entry. Dropping this does not stop them.
pub struct Commit(Stage);

enum Stage {
    Pending(oneshot::Receiver<Result<Replies>>),
    Over(Result<Replies>),
}

impl Inbox {
    pub fn propose(&self, commands: Vec<Command>, admission: Option<Admission>) -> Commit {
        if commands.is_empty() {
            return Commit::empty();
        }
        let (reply, replies) = oneshot::channel();
        match self.0.send(Work::Commit(Proposal { commands, reply, admission })) {
            Ok(()) => Commit(Stage::Pending(replies)),
            Err(_) => Commit(Stage::Over(Err(Error::Stopping))),
        }
    }

    pub fn checkpoint_written(&self, index: u64) {
        let _ = self.0.send(Work::CheckpointWritten(index));
    }

    pub fn stop(&self) {
        let _ = self.0.send(Work::Stop);
    }
}

impl Commit {
    pub(crate) fn empty() -> Commit {
        Commit(Stage::Over(Ok(Vec::new())))
    }

    /// Whether there was nothing to commit.
    pub fn is_empty(&self) -> bool {
        matches!(&self.0, Stage::Over(Ok(replies)) if replies.is_empty())
    }

    pub async fn replies(self) -> Result<Replies> {
        match self.0 {
            Stage::Pending(replies) => replies.await.map_err(|_| Error::OutcomeUnknown)?,
            Stage::Over(result) => result,
        }
    }

    /// Waits until the outcome is known. Cancelling this loses nothing.
    pub async fn finish(&mut self) {
        if let Stage::Pending(replies) = &mut self.0 {
            self.0 = Stage::Over(replies.await.unwrap_or(Err(Error::OutcomeUnknown)));
        }
    }

    /// Blocks this thread until the outcome is known.
    pub(crate) fn wait(self) -> Commit {
        let Stage::Pending(replies) = self.0 else { return self };
        Commit(Stage::Over(replies.blocking_recv().unwrap_or(Err(Error::OutcomeUnknown))))
    }

    /// The last command's reply, or the first refusal.
    pub async fn done(mut self) -> Result<Reply> {
        self.finish().await;
        self.outcome()
    }

    /// The same, blocking this thread if need be.
    pub(crate) fn outcome(self) -> Result<Reply> {
        match self.0 {
            Stage::Pending(_) => self.wait().outcome(),
            Stage::Over(replies) => {
                Ok(replies?.into_iter().try_fold(Reply::Done, |_, reply| reply)?)
            }
        }
    }
}
