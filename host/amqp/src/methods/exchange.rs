//! Declaring, deleting and binding exchanges, and binding queues to them.

use verdict_node::rules::Command;
use verdict_node::rules::routing::{Binding, ExchangeSpec};

use super::unless_missing;
use crate::channel::Channel;
use crate::error::{Code, Exception, Result};
use crate::method::ExchangeDeclare;
use crate::reply;
use crate::session::Session;

impl Channel {
    pub async fn declare_exchange(
        &self,
        session: &Session,
        declare: ExchangeDeclare<'_>,
    ) -> Result<()> {
        let ExchangeDeclare { name, kind, flags, arguments } = declare;
        let [passive, durable, auto_delete, internal, no_wait] = flags;
        if name.is_empty() {
            return Err(
                Code::AccessRefused.because("operation not permitted on the default exchange")
            );
        }
        let name = session.name(name);
        let current = session.broker.catalog(|catalog| Ok(catalog.exchange(&name)?.spec.clone()));
        if passive {
            current?;
        } else {
            let spec =
                ExchangeSpec { kind: kind.parse()?, durable, auto_delete, internal, arguments };
            // Many programs declare before every publish, which should not cost a sync.
            if !current.is_ok_and(|current| spec.difference(&current).is_none()) {
                session.broker.commit(Command::DeclareExchange { name, spec }).await?;
            }
        }
        self.answer(no_wait, reply::EXCHANGE_DECLARE_OK);
        Ok(())
    }

    pub async fn delete_exchange(
        &self,
        session: &Session,
        name: &str,
        if_unused: bool,
    ) -> Result<()> {
        let deleted = session
            .broker
            .commit(Command::DeleteExchange { name: session.name(name), if_unused })
            .await;
        unless_missing(deleted.map(drop).map_err(Exception::from))
    }

    pub async fn bind(
        &self,
        session: &Session,
        mut binding: Binding,
        bind: bool,
        no_wait: bool,
    ) -> Result<()> {
        let (vhost, to_exchange) = (session.terms.vhost.clone(), binding.to_exchange);
        if !to_exchange {
            let queue = self.queue_name(&binding.destination)?.to_owned();
            if binding.destination.is_empty() && binding.key.is_empty() {
                binding.key.clone_from(&queue);
            }
            unless_missing(session.queue(&queue, |_| ()))?;
            binding.destination = queue;
        }
        if bind {
            session.broker.commit(Command::Bind { vhost, binding }).await?;
        } else {
            let unbound = session.broker.commit(Command::Unbind { vhost, binding }).await;
            unless_missing(unbound.map(drop).map_err(Exception::from))?;
        }
        let answer = match (to_exchange, bind) {
            (true, true) => reply::EXCHANGE_BIND_OK,
            (true, false) => reply::EXCHANGE_UNBIND_OK,
            (false, true) => reply::QUEUE_BIND_OK,
            (false, false) => reply::QUEUE_UNBIND_OK,
        };
        self.answer(no_wait, answer);
        Ok(())
    }
}
