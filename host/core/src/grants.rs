//! What a handler may reach outside its sandbox.

use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{Error, Result};

/// RabbitMQ's name for the exchange that has none.
const DEFAULT_EXCHANGE: &str = "amq.default";

/// A name that ends in `*` covers all that start with the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grants {
    pub emit: Vec<String>,
    pub route: Vec<String>,
    /// Each is `HOST[:PORT]`, where the host may be `*` or start with `*.`, and the port may be `*`.
    pub http: Vec<String>,
}

/// Which addresses a host's name may lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// A pattern covers it.
    Public,
    /// It was granted by name.
    Any,
}

struct HttpGrant<'a> {
    host: &'a str,
    /// With none, the two usual ones.
    port: Option<&'a str>,
}

fn covers(granted: &str, name: &str) -> bool {
    granted.strip_suffix('*').map_or(granted == name, |start| name.starts_with(start))
}

impl<'a> HttpGrant<'a> {
    fn of(text: &'a str) -> HttpGrant<'a> {
        match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => HttpGrant { host, port: Some(port) },
            None => HttpGrant { host: text, port: None },
        }
    }

    fn is_valid(&self) -> bool {
        let name = self.host.strip_prefix("*.").unwrap_or(self.host);
        let is_label = |label: &str| {
            !label.is_empty()
                && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let address = self.host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        (self.host == "*"
            || name.split('.').all(is_label)
            || address.is_some_and(|address| address.parse::<Ipv6Addr>().is_ok()))
            && self.port.is_none_or(|port| port == "*" || port.parse::<u16>().is_ok())
    }

    fn reach(&self, host: &str, port: u16) -> Option<Reach> {
        let has_port =
            self.port.map_or([80, 443].contains(&port), |p| p == "*" || p.parse() == Ok(port));
        let reach = match self.host.strip_prefix('*') {
            None => self.host.eq_ignore_ascii_case(host).then_some(Reach::Any),
            Some(end) => host
                .to_ascii_lowercase()
                .ends_with(&end.to_ascii_lowercase())
                .then_some(Reach::Public),
        };
        reach.filter(|_| has_port)
    }
}

impl Grants {
    pub fn check(&self) -> Result<()> {
        for grant in &self.http {
            require!(
                HttpGrant::of(grant).is_valid(),
                "{grant:?} is not HOST[:PORT], such as api.example.com, *.example.com or localhost:8080"
            );
        }
        Ok(())
    }

    /// The topics that are granted by their whole names.
    pub fn named_topics(&self) -> impl Iterator<Item = &str> {
        self.emit.iter().map(String::as_str).filter(|name| !name.ends_with('*'))
    }

    pub fn named_exchanges(&self) -> impl Iterator<Item = &str> {
        let is_named = |name: &&str| !name.ends_with('*') && !["", DEFAULT_EXCHANGE].contains(name);
        self.route.iter().map(String::as_str).filter(is_named)
    }

    pub fn check_emit(&self, topic: &str) -> Result<()> {
        match self.emit.iter().any(|granted| covers(granted, topic)) {
            true => Ok(()),
            false => Err(Error::Forbidden(format!(
                "this handler may not emit to {topic:?}; deploy it with --allow-emit"
            ))),
        }
    }

    pub fn check_route(&self, exchange: &str) -> Result<()> {
        let name = if exchange.is_empty() { DEFAULT_EXCHANGE } else { exchange };
        match self.route.iter().any(|granted| granted == exchange || covers(granted, name)) {
            true => Ok(()),
            false => Err(Error::Forbidden(format!(
                "this handler may not route through {name:?}; deploy it with --allow-route"
            ))),
        }
    }

    /// `host` is as in a URL, where an IPv6 address has brackets.
    pub fn reach(&self, host: &str, port: u16) -> Option<Reach> {
        self.http.iter().filter_map(|grant| HttpGrant::of(grant).reach(host, port)).max()
    }
}
