//! Commands on vhosts, exchanges, bindings and policies.

use std::sync::Arc;

use itertools::Itertools;

use super::Apply;
use crate::amqp::{Table, Value};
use crate::error::require;
use crate::routing::{Binding, Destination, Exchange, ExchangeSpec, NamedPolicy, Vhost};
use crate::{DEFAULT_VHOST, Error, Event, Kind, Name, Reply, Result, SubscriptionId, name};

fn check_not_reserved(name: &Name, verb: &str) -> Result<()> {
    if name.local.is_empty() || name.local.starts_with("amq.") {
        return Err(Error::Forbidden(format!(
            "cannot {verb} the exchange {name:?}: its name is reserved"
        )));
    }
    Ok(())
}

impl Apply<'_> {
    fn vhost_mut(&mut self, name: &str) -> Result<&mut Vhost> {
        self.state
            .catalog
            .vhosts
            .get_mut(name)
            .ok_or_else(|| Error::NotFound(Kind::Vhost, name.into()))
    }

    pub fn create_vhost(&mut self, name: Arc<str>, queue_type: Option<&str>) -> Result<Reply> {
        name::check_amqp(Kind::Vhost, &name)?;
        let vhosts = &mut self.state.catalog.vhosts;
        match queue_type {
            None if vhosts.contains_key(&name) => {
                return Err(Error::Exists(Kind::Vhost, (*name).into()));
            }
            None | Some("classic" | "quorum") => {}
            Some(other) => {
                return Err(Error::Invalid(format!(
                    "the queue type {other:?} is not supported; there are classic and quorum"
                )));
            }
        }
        let vhost = vhosts.entry(name).or_insert_with(Vhost::with_standard_exchanges);
        vhost.quorum_by_default = queue_type == Some("quorum");
        Ok(Reply::Done)
    }

    /// Everything in it goes too.
    pub fn delete_vhost(&mut self, vhost: &Arc<str>) -> Result<Reply> {
        self.state.catalog.vhost(vhost)?;
        require!(&**vhost != DEFAULT_VHOST, "the default vhost cannot be deleted");
        for name in self.state.catalog.handlers.within(vhost).map(|h| h.name.clone()).collect_vec()
        {
            self.delete_handler(&name)?;
        }
        for id in self.state.catalog.subscriptions.within(vhost).map(|s| s.id).collect_vec() {
            self.remove_subscription(id)?;
        }
        for id in self.state.catalog.topics.within(vhost).map(|topic| topic.id).collect_vec() {
            self.remove_topic(id);
        }
        self.state.catalog.vhosts.remove(vhost);
        Ok(Reply::Done)
    }

    pub fn declare_exchange(&mut self, name: &Name, spec: ExchangeSpec) -> Result<Reply> {
        if let Some(current) = self.state.catalog.vhost(&name.vhost)?.exchanges.get(&name.local) {
            let conflict =
                |what| Err(Error::Conflict(format!("{what}, for the exchange {name:?}")));
            return spec.difference(&current.spec).map_or(Ok(Reply::Done), conflict);
        }
        check_not_reserved(name, "declare")?;
        name::check_amqp(Kind::Exchange, &name.local)?;
        let alternate = spec.arguments.get("alternate-exchange");
        require!(
            alternate.is_none_or(|to| to.as_str().is_some()),
            "invalid arg 'alternate-exchange': it is not text"
        );
        let vhost = self.vhost_mut(&name.vhost)?;
        vhost.exchanges.insert(name.local.clone(), Exchange::new(spec));
        refresh_exchange(vhost, &name.local);
        Ok(Reply::Done)
    }

    pub fn delete_exchange(&mut self, name: &Name, if_unused: bool) -> Result<Reply> {
        check_not_reserved(name, "delete")?;
        if !self.state.catalog.exchange(name)?.bindings.is_empty() && if_unused {
            return Err(Error::Conflict(format!("the exchange {name:?} is in use")));
        }
        self.remove_exchange(name)?;
        Ok(Reply::Done)
    }

    fn remove_exchange(&mut self, name: &Name) -> Result<()> {
        // An auto-delete exchange that was bound only to a removed one goes too.
        let mut doomed = vec![name.local.clone()];
        while let Some(local) = doomed.pop() {
            let exchanges = &mut self.vhost_mut(&name.vhost)?.exchanges;
            let Some(removed) = exchanges.remove(&local) else { continue };
            let destination = Destination::Exchange(local.clone());
            for (source, exchange) in exchanges.iter_mut().filter(|(_, e)| !e.bindings.is_empty()) {
                exchange
                    .bindings
                    .retain(|_, to| to.remove(&destination).is_none() || !to.is_empty());
                doomed.extend(
                    (exchange.spec.auto_delete && exchange.bindings.is_empty())
                        .then(|| source.clone()),
                );
            }
            for (key, destination, _) in removed.bindings() {
                if let Destination::Queue(id) = destination {
                    let bound = &mut self.state.catalog.subscriptions.edit(*id).queue.bound;
                    bound.remove(&(local.clone(), key.into()));
                }
            }
        }
        Ok(())
    }

    /// A binding's source and destination, which must both exist.
    fn ends_of(&self, vhost: &Arc<str>, binding: &Binding) -> Result<(Name, Destination)> {
        if binding.source.is_empty() || (binding.to_exchange && binding.destination.is_empty()) {
            return Err(Error::Forbidden("the default exchange cannot be bound".into()));
        }
        let catalog = &self.state.catalog;
        let (source, name) =
            (Name::new(vhost, &binding.source), Name::new(vhost, &binding.destination));
        catalog.exchange(&source)?;
        if binding.to_exchange {
            return catalog.exchange(&name).map(|_| (source, Destination::Exchange(name.local)));
        }
        let queue = catalog.queue(&name)?;
        if catalog.own_topic(queue).is_none() {
            return Err(Error::Conflict(format!(
                "{name:?} reads a topic (x-topic), so it cannot be bound"
            )));
        }
        Ok((source, Destination::Queue(queue.id)))
    }

    fn exchange_mut(&mut self, name: &Name) -> Result<&mut Exchange> {
        let exchange = self.vhost_mut(&name.vhost)?.exchanges.get_mut(&name.local);
        exchange.ok_or_else(|| Error::NotFound(Kind::Exchange, name.clone()))
    }

    pub fn bind(&mut self, vhost: &Arc<str>, binding: Binding) -> Result<Reply> {
        let (source, destination) = self.ends_of(vhost, &binding)?;
        require!(binding.key.len() <= 255, "a binding key can have at most 255 bytes");
        self.exchange_mut(&source)?.bind(&binding.key, destination.clone(), binding.arguments)?;
        if let Destination::Queue(id) = destination {
            self.state
                .catalog
                .subscriptions
                .edit(id)
                .queue
                .bound
                .insert((source.local, binding.key));
        }
        Ok(Reply::Done)
    }

    pub fn unbind(&mut self, vhost: &Arc<str>, binding: &Binding) -> Result<Reply> {
        let (source, destination) = self.ends_of(vhost, binding)?;
        self.remove_binding(&source, &binding.key, &destination, Some(&binding.arguments))?;
        Ok(Reply::Done)
    }

    fn remove_binding(
        &mut self,
        source: &Name,
        key: &str,
        destination: &Destination,
        arguments: Option<&Table>,
    ) -> Result<()> {
        let exchange = self.exchange_mut(source)?;
        let had_bindings = !exchange.bindings.is_empty();
        let still_bound = exchange.unbind(key, destination, arguments);
        let spent = had_bindings && exchange.bindings.is_empty() && exchange.spec.auto_delete;
        if let (Destination::Queue(id), false) = (destination, still_bound) {
            let bound = &mut self.state.catalog.subscriptions.edit(*id).queue.bound;
            bound.remove(&(source.local.clone(), key.into()));
        }
        if spent { self.remove_exchange(source) } else { Ok(()) }
    }

    pub fn unbind_everywhere(&mut self, id: SubscriptionId) -> Result<()> {
        let subscription = self.state.catalog.subscriptions.edit(id);
        let (name, bound) =
            (subscription.name.clone(), std::mem::take(&mut subscription.queue.bound));
        bound.iter().try_for_each(|(source, key)| {
            self.remove_binding(&name.sibling(source), key, &Destination::Queue(id), None)
        })
    }

    /// Sets a policy, or with `None` deletes it.
    pub fn set_policy(&mut self, name: &Name, policy: Option<NamedPolicy>) -> Result<Reply> {
        name::check_amqp(Kind::Policy, &name.local)?;
        policy.iter().try_for_each(NamedPolicy::check)?;
        let vhost = self.vhost_mut(&name.vhost)?;
        if let Some(policy) = policy {
            vhost.policies.insert(name.to_string(), policy);
        } else if vhost.policies.remove(&*name.local).is_none() {
            return Err(Error::NotFound(Kind::Policy, name.clone()));
        }
        for exchange in vhost.exchanges.keys().cloned().collect_vec() {
            refresh_exchange(vhost, &exchange);
        }
        let queues = self.state.catalog.subscriptions.within(&name.vhost).filter(|s| s.is_queue());
        queues
            .map(|queue| queue.id)
            .collect_vec()
            .into_iter()
            .try_for_each(|id| self.refresh_queue(id))?;
        Ok(Reply::Done)
    }

    /// Works out a queue's rules from its arguments and the policy that matches it.
    pub fn refresh_queue(&mut self, id: SubscriptionId) -> Result<()> {
        let catalog = &mut self.state.catalog;
        let subscription = &catalog.subscriptions[id];
        let (name, spec) = (&subscription.name, &subscription.queue.spec);
        let policy = catalog.vhost(&name.vhost)?.policy_for(&name.local, Some(spec.kind()));
        let rules =
            spec.rules(policy.map_or(&Table::default(), |(_, policy)| &policy.definition))?;
        let policy = policy.map(|(name, _)| name.clone());
        let queue = &mut catalog.subscriptions.edit(id).queue;
        (queue.rules, queue.policy) = (rules, policy);
        self.emit(Event::Ready(id));
        Ok(())
    }

    /// Removes what was not meant to outlast the broker. Handlers keep their queues.
    pub fn drop_transient(&mut self) -> Result<Reply> {
        let catalog = &self.state.catalog;
        let queues = catalog.subscriptions.iter().filter(|s| s.queue.spec.is_transient());
        for id in queues
            .map(|s| s.id)
            .filter(|&id| catalog.handlers_on(id).next().is_none())
            .collect_vec()
        {
            self.remove_subscription(id)?;
        }
        for name in self.state.catalog.transient_exchanges().collect_vec() {
            self.remove_exchange(&name)?;
        }
        Ok(Reply::Done)
    }
}

fn refresh_exchange(vhost: &mut Vhost, name: &str) {
    let alternate =
        |table: &Table| table.get("alternate-exchange").and_then(Value::as_str).map(Arc::from);
    let by_policy =
        vhost.policy_for(name, None).and_then(|(_, policy)| alternate(&policy.definition));
    if let Some(exchange) = vhost.exchanges.get_mut(name) {
        exchange.alternate = alternate(&exchange.spec.arguments).or(by_policy);
    }
}
