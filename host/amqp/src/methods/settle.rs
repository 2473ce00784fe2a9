//! Acks, nacks, rejects and `basic.recover`.

use std::collections::BTreeMap;
use std::time::Duration;

use verdict_node::{Broker, Commit, Conclusion};

use crate::channel::{Channel, Mode};
use crate::error::{Code, Result};
use crate::flow::SharedFlow;
use crate::reply;
use crate::session::{Session, unique_number};
use crate::unacked::{self, Run};

impl SharedFlow {
    /// Their prefetch is freed last, so that no later message can pass one that is returned.
    async fn conclude(&self, broker: &Broker, runs: Vec<Run>, how: Conclusion) -> Vec<Commit> {
        if how == Conclusion::Requeue {
            let flow = self.flow.lock();
            runs.iter()
                .filter_map(|run| flow.consumers.get(&run.consumer?))
                .for_each(|c| c.place.give_way());
        }
        let mut commits = unacked::conclude(broker, runs.clone(), how).await;
        if how == Conclusion::Requeue {
            for commit in commits.drain(..) {
                let _ = commit.replies().await;
            }
        }
        self.flow.lock().free(&runs);
        commits
    }
}

impl Channel {
    pub async fn settle(
        &mut self,
        session: &mut Session,
        tag: u64,
        multiple: bool,
        how: Conclusion,
    ) -> Result<()> {
        let mut runs = Vec::new();
        let gathered = how == Conclusion::Ack && !matches!(self.mode, Mode::Transactional(_));
        if !self.shared.flow.lock().unacked.take(
            tag,
            multiple,
            if gathered { &mut self.acked } else { &mut runs },
        ) {
            return Err(Code::PreconditionFailed.because(format!("unknown delivery tag {tag}")));
        }
        match &mut self.mode {
            _ if gathered => {}
            Mode::Transactional(transaction) => transaction.verdicts.push((runs, how)),
            _ => Box::pin(self.conclude(session, runs, how)).await,
        }
        Ok(())
    }

    pub async fn report_acks(&mut self, session: &mut Session) {
        if !self.acked.is_empty() {
            let runs = std::mem::take(&mut self.acked);
            session.follow(self.shared.conclude(&session.broker, runs, Conclusion::Ack).await);
        }
    }

    /// A message that keeps being returned waits first, and keeps its prefetch slot meanwhile.
    pub async fn conclude(&self, session: &mut Session, runs: Vec<Run>, how: Conclusion) {
        let mut by_pause = BTreeMap::<Duration, Vec<Run>>::new();
        for mut run in runs {
            while !run.offsets.is_empty() {
                let pause = |offset| {
                    if how == Conclusion::Requeue && run.consumer.is_some() {
                        run.lease.pause_before_return(offset)
                    } else {
                        Duration::ZERO
                    }
                };
                let first = pause(run.offsets.start);
                let alike =
                    run.offsets.clone().take_while(|&offset| pause(offset) == first).count();
                by_pause.entry(first).or_default().push(run.split_front(alike as u64));
            }
        }
        if let Some(runs) = by_pause.remove(&Duration::ZERO) {
            session.follow(self.shared.conclude(&session.broker, runs, how).await);
        }
        for (pause, runs) in by_pause {
            let (shared, broker) = (self.shared.clone(), session.broker.clone());
            let key = unique_number();
            shared.flow.lock().pausing.insert(key, runs);
            tokio::spawn(async move {
                tokio::time::sleep(pause).await;
                let runs = shared.flow.lock().pausing.remove(&key);
                shared.conclude(&broker, runs.unwrap_or_default(), how).await;
            });
        }
    }

    pub async fn recover(&self, session: &mut Session, no_wait: bool) -> Result<()> {
        let held = self.shared.flow.lock().unacked.take_all();
        // Some clients drop what was delivered before the answer.
        self.answer(no_wait, reply::RECOVER_OK);
        self.conclude(session, held, Conclusion::Requeue).await;
        Ok(())
    }
}
