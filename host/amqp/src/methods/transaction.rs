//! Transactions: publishes and verdicts that wait for `tx.commit`.

use verdict_node::{Conclusion, Routing};

use super::Content;
use crate::channel::{Channel, Mode};
use crate::error::{Code, Result};
use crate::reply;
use crate::session::Session;
use crate::unacked::Run;

/// A transaction is held in memory, and its publishes are journaled as one entry.
const MAX_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Transaction {
    publishes: Vec<Content>,
    bytes: usize,
    pub verdicts: Vec<(Vec<Run>, Conclusion)>,
}

impl Transaction {
    /// Forgets its verdicts, and returns the deliveries that they were on.
    pub fn take_deliveries(&mut self) -> impl Iterator<Item = Run> {
        self.verdicts.drain(..).flat_map(|(runs, _)| runs)
    }
}

impl Channel {
    fn transaction(&mut self) -> Result<&mut Transaction> {
        match &mut self.mode {
            Mode::Transactional(transaction) => Ok(transaction),
            _ => Err(Code::PreconditionFailed.because("channel is not transactional")),
        }
    }

    pub fn select_transactions(&mut self) -> Result<()> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Transactional(Transaction::default()),
            Mode::Transactional(_) => {}
            Mode::Confirming(_) => {
                return Err(
                    Code::PreconditionFailed.because("cannot switch from confirm to tx mode")
                );
            }
        }
        self.send(reply::TX_SELECT_OK);
        Ok(())
    }

    pub fn defer(&mut self, content: Content) -> Result<()> {
        let transaction = self.transaction()?;
        transaction.bytes += size_of::<Content>() + content.size();
        if transaction.bytes > MAX_BYTES {
            return Err(
                Code::PreconditionFailed.because("a transaction can publish at most 256 MiB")
            );
        }
        transaction.publishes.push(content.detached());
        Ok(())
    }

    pub async fn commit(&mut self, session: &mut Session) -> Result<()> {
        let transaction = self.transaction()?;
        let (publishes, mut refused) = (std::mem::take(&mut transaction.publishes), false);
        for content in publishes {
            match self.publish(session, &content).await {
                Ok(routing) => refused |= routing == Routing::Refused,
                // Its exchange has gone since it was checked, and so it goes nowhere.
                Err(error) if error.code == Code::NotFound => {}
                Err(error) => {
                    session.router.discard();
                    return Err(error);
                }
            }
        }
        // The publishes are journaled first, so a crash can repeat work but cannot lose it.
        session.flush().await?;
        for (runs, how) in std::mem::take(self.transaction()?).verdicts {
            self.conclude(session, runs, how).await;
        }
        session.await_commits().await?;
        if refused {
            return Err(Code::PreconditionFailed.because("partial tx completion"));
        }
        self.send(reply::TX_COMMIT_OK);
        Ok(())
    }

    pub fn roll_back(&mut self) -> Result<()> {
        let mut transaction = std::mem::take(self.transaction()?);
        self.shared.flow.lock().unacked.extend(transaction.take_deliveries());
        self.send(reply::TX_ROLLBACK_OK);
        Ok(())
    }
}
