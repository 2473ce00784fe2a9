//! Declaring, purging and deleting queues.

use verdict_node::QueueCounts;
use verdict_node::rules::Command;
use verdict_node::rules::routing::QueueSpec;

use super::unless_missing;
use crate::channel::Channel;
use crate::error::{Code, Result};
use crate::method::QueueDeclare;
use crate::reply::Reply;
use crate::session::{Session, unique_name};
use verdict_node::REPLY_QUEUE;

const MAX_DECLARE_TRIES: u32 = 10;

async fn count(session: &mut Session, name: &str) -> Result<QueueCounts> {
    let (id, owned) =
        session.queue(name, |queue| (queue.id, queue.queue.spec.exclusive.is_some()))?;
    if owned {
        session.own(id);
    }
    Ok(session.broker.queue_counts(id).await?)
}

/// Makes a queue unless it exists, and again if it was just expiring or being deleted.
async fn ensure(session: &mut Session, name: &str, spec: QueueSpec) -> Result<QueueCounts> {
    let vhost = &session.terms.vhost;
    let spec = session.broker.catalog(|catalog| Ok(catalog.vhost(vhost)?.complete(spec)))?;
    let mut tries = 1..MAX_DECLARE_TRIES;
    loop {
        // Many programs declare before every publish, which should not cost a sync.
        if !matches!(session.queue(name, |queue| queue.check_equivalent(&spec)), Ok(Ok(()))) {
            let declare = Command::DeclareQueue { name: session.name(name), spec: spec.clone() };
            session.broker.commit(declare).await?;
        }
        match count(session, name).await {
            Err(error) if error.code == Code::NotFound && tries.next().is_some() => {}
            counts => return counts,
        }
    }
}

impl Channel {
    /// An empty name stands for the queue that this channel declared last.
    pub fn queue_name<'a>(&'a self, name: &'a str) -> Result<&'a str> {
        let last = || {
            self.last_queue
                .as_deref()
                .ok_or_else(|| Code::NotFound.because("no previously declared queue"))
        };
        if name.is_empty() { last() } else { Ok(name) }
    }

    pub async fn declare_queue(
        &mut self,
        session: &mut Session,
        declare: QueueDeclare<'_>,
    ) -> Result<()> {
        let QueueDeclare { name, flags, arguments } = declare;
        let [passive, durable, exclusive, auto_delete, no_wait] = flags;
        if name == REPLY_QUEUE || session.addresses.is_open(&session.name(name)) {
            self.answer(no_wait, Reply::QueueDeclareOk { name, messages: 0, consumers: 1 });
            return Ok(());
        }
        let name = match name {
            _ if passive => self.queue_name(name)?.to_owned(),
            "" => unique_name("amq.gen-"),
            reserved if reserved.starts_with("amq.") => {
                return Err(Code::AccessRefused
                    .because(format!("queue name '{name}' contains reserved prefix 'amq.*'")));
            }
            name => name.to_owned(),
        };
        let QueueCounts { ready: messages, consumers, .. } = if passive {
            count(session, &name).await?
        } else {
            let exclusive = exclusive.then_some(session.id);
            ensure(session, &name, QueueSpec { durable, exclusive, auto_delete, arguments }).await?
        };
        self.answer(no_wait, Reply::QueueDeclareOk { name: &name, messages, consumers });
        self.last_queue = Some(name);
        Ok(())
    }

    pub async fn purge_queue(&self, session: &Session, name: &str) -> Result<u64> {
        let name = session.queue(self.queue_name(name)?, |queue| queue.name.clone())?;
        Ok(session.broker.purge(&name).await?)
    }

    /// Returns how many messages were ready in it.
    pub async fn delete_queue(
        &self,
        session: &mut Session,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<u64> {
        let name = self.queue_name(name)?;
        let deleted = async {
            let id = session.queue(name, |queue| queue.id)?;
            let QueueCounts { ready, consumers, appended } =
                session.broker.queue_counts(id).await?;
            let obstacle =
                [(if_unused && consumers > 0, "in use"), (if_empty && ready > 0, "not empty")];
            if let Some((_, why)) = obstacle.iter().find(|(applies, _)| *applies) {
                let vhost = &session.terms.vhost;
                return Err(Code::PreconditionFailed
                    .because(format!("queue '{name}' in vhost '{vhost}' {why}")));
            }
            let delete = match if_empty {
                true => Command::DeleteEmptyQueue { id, appended },
                false => Command::DeleteQueue { id },
            };
            session.broker.commit(delete).await?;
            Ok(ready)
        };
        unless_missing(deleted.await)
    }
}
