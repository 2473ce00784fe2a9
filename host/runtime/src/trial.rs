//! Trying a plugin with no broker: the same sandbox, grants and quotas, with state in memory and
//! emits that go nowhere. Call these from a thread that has entered a Tokio runtime.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use itertools::Itertools;
use tokio::runtime::Handle;
use verdict_node::rules::{Deployment, StateWrite, Verdict};
use verdict_node::{Emit, NewMessage};

use crate::bindings::assignor::{Member, Partition};
use crate::bindings::{BorrowedHeader, BorrowedMessage};
use crate::capabilities::Rehearsal;
use crate::compiler::{Program, World};
use crate::handler::Instance;
use crate::sandbox::Sandbox;
use crate::terms::Terms;
use crate::{Error, Origin, Result, assignor};

pub struct Trial {
    sandbox: Sandbox,
    program: Program,
}

pub struct HandlerTrial {
    trial: Trial,
    deployment: Deployment,
    terms: Arc<Terms>,
    instance: Option<Instance>,
    rehearsal: Rehearsal,
}

pub struct Sample<'a> {
    pub topic: &'a str,
    pub offset: u64,
    pub attempt: u32,
    pub message: NewMessage<'a>,
}

/// What came of one call. Only an ack has emits and writes.
pub struct Tried {
    pub verdict: Verdict,
    pub time: Duration,
    pub lines: Vec<(Origin, String)>,
    pub emits: Vec<Emit>,
    /// With their keys, in order.
    pub writes: Vec<(Vec<u8>, StateWrite)>,
}

impl Trial {
    pub fn compile(code: Bytes) -> Result<Trial> {
        let sandbox = Sandbox::new(None, u64::MAX).map_err(Error::Host)?;
        let program = Handle::current().block_on(sandbox.compiler.compile(code, World::Either))?;
        Ok(Trial { sandbox, program })
    }

    pub fn is_assignor(&self) -> bool {
        self.program.fits(World::Assignor)
    }

    /// For each partition, the index of the member that gets it.
    pub fn assign(
        &self,
        members: &[Member],
        partitions: &[Partition],
        deployment: &Deployment,
    ) -> Result<Vec<u32>> {
        let answer =
            assignor::call(&self.sandbox, &self.program, &deployment.env, members, partitions);
        let answer = answer.map_err(|fault| fault.to_string()).flatten();
        answer.map_err(|why| Error::Unfit(format!("the assignor failed: {why}")))
    }

    pub fn into_handler(
        self,
        deployment: Deployment,
        max_message_bytes: u64,
    ) -> Result<HandlerTrial> {
        deployment.check().map_err(verdict_node::Error::from)?;
        let terms = Terms::of(&deployment, max_message_bytes).into();
        let mut trial = HandlerTrial {
            trial: self,
            deployment,
            terms,
            instance: None,
            rehearsal: Rehearsal::default(),
        };
        trial.instance = Some(trial.start()?);
        Ok(trial)
    }
}

impl HandlerTrial {
    fn start(&self) -> Result<Instance> {
        let Trial { sandbox, program } = &self.trial;
        Instance::start(sandbox, program, &self.deployment, &self.terms)
    }

    pub fn call(&mut self, sample: &Sample<'_>) -> Result<Tried> {
        let mut instance = self.instance.take().map_or_else(|| self.start(), Ok)?;
        let Sample {
            topic,
            offset,
            attempt,
            message: NewMessage { partition, key, value, headers },
        } = *sample;
        let headers: Vec<_> = headers.iter().copied().map(BorrowedHeader::from).collect();
        let message = BorrowedMessage {
            topic,
            partition: partition.unwrap_or(0),
            offset,
            timestamp_ms: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64,
            attempt,
            key,
            value: value.unwrap_or_default(),
            tombstone: value.is_none(),
            headers: &headers,
        };
        self.rehearsal.home.index = message.partition;
        std::mem::swap(&mut self.rehearsal, instance.rehearse());
        let (ticking, started) = (self.trial.sandbox.ticker.keep_ticking(), Instant::now());
        let (result, time) = (instance.invoke(message), started.elapsed());
        drop(ticking);

        let sound = result.is_ok();
        let (verdict, lines) = instance.conclude(result);
        std::mem::swap(&mut self.rehearsal, instance.rehearse());
        self.instance = Some(instance).filter(|instance| sound && !instance.nears_a_limit());
        let Some(verdict) = verdict else { return self.call(sample) };
        let Rehearsal { notebook, emits, keys, .. } = &mut self.rehearsal;
        let writes =
            notebook.take_writes().into_iter().map(|write| (keys[&write.key].clone(), write));
        let (emits, writes) =
            (std::mem::take(emits), writes.sorted_by(|a, b| a.0.cmp(&b.0)).collect());
        Ok(Tried { verdict, time, lines, emits, writes })
    }
}
