//! A stream: it waits for messages, and hands them to workers. It starts another only while all
//! that it has are waiting in a call, so a handler that never waits has one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};
use verdict_node::rules::Handler;
use verdict_node::{Claim, Consumer};

use crate::Shared;
use crate::compiler::Program;
use crate::error::Fault;
use crate::group::Group;
use crate::leash::Orders;
use crate::sandbox::on_guest_thread;
use crate::terms::Terms;
use crate::worker::Worker;

/// The wait before trying again for memory, a thread or an instance.
const REST: Duration = Duration::from_secs(1);
/// With nothing to do for this long, a worker gives back its thread and its instance.
const IDLE: Duration = Duration::from_secs(60);

pub struct Stream {
    pub shared: Arc<Shared>,
    pub group: Arc<Group>,
    pub handler: Handler,
    pub terms: Arc<Terms>,
    pub program: Program,
    pub consumer: Consumer,
    pub orders: watch::Receiver<Orders>,
    pub crew: Crew,
}

#[derive(Default)]
pub struct Crew {
    /// Told when a worker starts to wait, or runs out of messages.
    vacancy: Arc<Notify>,
    /// The last to run out is the first to get more, so that those which are not needed end.
    idle: Mutex<Vec<oneshot::Sender<Job>>>,
}

/// A lease, and one of the places that the stream's concurrency allows.
pub struct Job {
    pub claim: Claim,
    pub place: OwnedSemaphorePermit,
}

impl Crew {
    /// Returns the job if no worker is idle.
    fn offer(&self, mut job: Job) -> Option<Job> {
        let mut idle = self.idle.lock();
        while let Some(worker) = idle.pop() {
            job = worker.send(job).err()?;
        }
        Some(job)
    }
}

impl Stream {
    /// Runs until it is told to stop, or its subscription is gone, and its workers have ended.
    pub async fn run(self) {
        let stream = Arc::new(self);
        let places = Arc::new(Semaphore::new(stream.handler.deployment.concurrency() as usize));
        let mut workers = JoinSet::new();
        while let Ok(place) = places.clone().acquire_owned().await
            && let Some(claim) = stream.next_claim(1).await
        {
            if let Some(job) = stream.crew.offer(Job { claim, place }) {
                let worker = stream.clone();
                workers.spawn(on_guest_thread(move || Worker::run(&worker, job)));
            }
            tokio::select! {
                biased;
                Some(ended) = workers.join_next() => match ended {
                    Ok(Ok(()) | Err(Fault::Aborted)) | Err(_) => {}
                    Ok(Err(fault)) => {
                        stream.group.report_problem(Some(format!("a stream cannot run: {}", stream.terms.mask(fault.to_string()))));
                        let _ = timeout(REST, stream.told_to_stop()).await;
                    }
                },
                () = stream.crew.vacancy.notified() => {}
            }
        }
        stream.crew.idle.lock().clear();
        workers.join_all().await;
    }

    /// What to tell when a call starts to wait, if the stream may start another then.
    pub fn vacancy(&self) -> Option<Arc<Notify>> {
        (self.handler.deployment.concurrency() > 1).then(|| self.crew.vacancy.clone())
    }

    pub async fn told_to_stop(&self) {
        let _ = self.orders.clone().wait_for(|&orders| orders != Orders::Run).await;
    }

    async fn next_claim(&self, max: u64) -> Option<Claim> {
        let claim = async {
            if let Some(due) = self.group.pace.next(self.handler.deployment.rate) {
                sleep_until(due).await;
            }
            self.consumer.claim(max).await.ok()
        };
        tokio::select! {
            biased;
            () = self.told_to_stop() => None,
            claim = claim => claim,
        }
    }

    /// More for a worker that has finished a lease, unless it should end.
    pub async fn next_job(&self, place: OwnedSemaphorePermit, max: u64) -> Option<Job> {
        let deployment = &self.handler.deployment;
        if deployment.concurrency() == 1 {
            return Some(Job { claim: timeout(IDLE, self.next_claim(max)).await.ok()??, place });
        }
        // Of many workers, none listens for messages: they would all be woken for each.
        let may_go_on =
            *self.orders.borrow() == Orders::Run && self.group.pace.next(deployment.rate).is_none();
        if let Some(claim) = may_go_on.then(|| self.consumer.claim_now(max)).flatten() {
            return Some(Job { claim, place });
        }
        let (sender, job) = oneshot::channel();
        self.crew.idle.lock().push(sender);
        drop(place);
        self.crew.vacancy.notify_one();
        tokio::select! {
            job = timeout(IDLE, job) => job.ok()?.ok(),
            () = self.told_to_stop() => None,
        }
    }
}
