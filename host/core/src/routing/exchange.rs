//! An exchange: its bindings, and which of them a message matches.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Bound;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Routable;
use crate::amqp::{Table, Value};
use crate::error::require;
use crate::{Error, Result, SubscriptionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
}

/// An exchange as it is declared.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub kind: ExchangeKind,
    pub durable: bool,
    /// It goes when its last binding does.
    pub auto_delete: bool,
    /// Only other exchanges can send to it.
    pub internal: bool,
    pub arguments: Table,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub spec: ExchangeSpec,
    /// Takes what matches no binding. It comes from the arguments or from a policy.
    pub alternate: Option<Arc<str>>,
    /// By binding key, and within that by destination.
    pub(crate) bindings: BTreeMap<String, BTreeMap<Destination, Vec<Table>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Destination {
    Queue(SubscriptionId),
    Exchange(Arc<str>),
}

/// A binding as users name it, within one vhost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub source: String,
    pub destination: String,
    pub to_exchange: bool,
    pub key: String,
    pub arguments: Table,
}

const KINDS: [(&str, ExchangeKind); 4] = [
    ("direct", ExchangeKind::Direct),
    ("fanout", ExchangeKind::Fanout),
    ("topic", ExchangeKind::Topic),
    ("headers", ExchangeKind::Headers),
];

impl FromStr for ExchangeKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<ExchangeKind> {
        KINDS.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind).ok_or_else(|| {
            Error::Invalid(format!(
                "unknown exchange type '{name}'; there are direct, fanout, topic and headers"
            ))
        })
    }
}

impl fmt::Display for ExchangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KINDS[*self as usize].0)
    }
}

impl ExchangeSpec {
    pub fn new(kind: ExchangeKind) -> ExchangeSpec {
        ExchangeSpec {
            kind,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: Table::default(),
        }
    }

    /// What declaring this over `current` would contradict.
    pub fn difference(&self, current: &ExchangeSpec) -> Option<String> {
        let settings = |spec: &ExchangeSpec| {
            let flags = [
                ("durable", spec.durable),
                ("auto_delete", spec.auto_delete),
                ("internal", spec.internal),
            ];
            let mut settings = spec.arguments.clone();
            settings.set("type", &*spec.kind.to_string());
            flags.into_iter().for_each(|(name, flag)| settings.set(name, Value::Bool(flag)));
            settings
        };
        let compared = ["type", "durable", "auto_delete", "internal", "alternate-exchange"];
        super::queue::difference(&settings(self), &settings(current), compared)
    }
}

impl Exchange {
    pub(crate) fn new(spec: ExchangeSpec) -> Exchange {
        Exchange { spec, alternate: None, bindings: BTreeMap::new() }
    }

    /// Each binding's key, destination and arguments.
    pub fn bindings(&self) -> impl Iterator<Item = (&str, &Destination, &Table)> {
        self.bindings.iter().flat_map(|(key, destinations)| {
            destinations
                .iter()
                .flat_map(move |(to, all)| all.iter().map(move |args| (&**key, to, args)))
        })
    }

    pub(crate) fn bind(
        &mut self,
        key: &str,
        destination: Destination,
        arguments: Table,
    ) -> Result<()> {
        let mode = arguments.get("x-match").filter(|_| self.spec.kind == ExchangeKind::Headers);
        require!(
            mode.is_none_or(|m| matches!(
                m.as_str(),
                Some("all" | "any" | "all-with-x" | "any-with-x")
            )),
            "x-match must be all, any, all-with-x or any-with-x"
        );
        let bound = self.bindings.entry(key.into()).or_default().entry(destination).or_default();
        if !bound.iter().any(|known| known.is_equivalent(&arguments)) {
            bound.push(arguments);
        }
        Ok(())
    }

    /// Removes the binding with these arguments, or with any. Returns whether the destination is
    /// still bound by this key.
    pub(crate) fn unbind(
        &mut self,
        key: &str,
        destination: &Destination,
        arguments: Option<&Table>,
    ) -> bool {
        let Some(destinations) = self.bindings.get_mut(key) else { return false };
        let Some(bound) = destinations.get_mut(destination) else { return false };
        bound.retain(|known| arguments.is_some_and(|arguments| !known.is_equivalent(arguments)));
        if !bound.is_empty() {
            return true;
        }
        destinations.remove(destination);
        if destinations.is_empty() {
            self.bindings.remove(key);
        }
        false
    }

    /// Calls `found` with the destination of each matching binding, perhaps more than once.
    pub(super) fn matches<'a>(
        &'a self,
        message: Routable<'_>,
        found: &mut dyn FnMut(&'a Destination),
    ) {
        match self.spec.kind {
            ExchangeKind::Fanout => self.bindings.values().flat_map(BTreeMap::keys).for_each(found),
            ExchangeKind::Direct => {
                let bound = message.keys.iter().filter_map(|key| self.bindings.get(*key));
                bound.flat_map(BTreeMap::keys).for_each(found);
            }
            ExchangeKind::Headers => {
                let matching =
                    self.bindings().filter(|(_, _, wanted)| headers_match(wanted, message));
                matching.for_each(|(_, destination, _)| found(destination));
            }
            ExchangeKind::Topic => {
                for key in message.keys {
                    let words: Vec<_> = key.split('.').filter(|_| !key.is_empty()).collect();
                    let mut search = TopicSearch { exchange: self, tried: HashSet::new(), found };
                    search.extend(&mut String::new(), 0, &words);
                }
            }
        }
    }
}

fn headers_match(wanted: &Table, message: Routable<'_>) -> bool {
    let mode = wanted.get("x-match").and_then(Value::as_str).unwrap_or("all");
    let counts =
        |name: &str| name != "x-match" && (mode.ends_with("-x") || !name.starts_with("x-"));
    let mut checks = wanted.0.iter().filter(|(name, _)| counts(name)).map(|(name, wanted)| {
        // A binding with no value asks only that the header be there.
        message
            .properties
            .header(name)
            .is_some_and(|had| *wanted == Value::Void || had.is_equivalent(wanted))
    });
    if mode.starts_with("any") { checks.any(|met| met) } else { checks.all(|met| met) }
}

/// Walks the sorted binding keys as if they were a tree of words, so the time depends on the
/// routing key and not on how many bindings there are.
struct TopicSearch<'a, 'f> {
    exchange: &'a Exchange,
    /// Patterns that end in `#`, and how many words were left. Several `#` would otherwise make
    /// the search exponential.
    tried: HashSet<(String, usize)>,
    found: &'f mut dyn FnMut(&'a Destination),
}

impl TopicSearch<'_, '_> {
    /// `pattern` has `depth` words, and matches all of the routing key before `rest`.
    fn extend(&mut self, pattern: &mut String, depth: usize, rest: &[&str]) {
        let bindings = &self.exchange.bindings;
        // The empty key has no words, rather than one empty word.
        if rest.is_empty() && (depth == 0 || !pattern.is_empty()) {
            bindings
                .get(&**pattern)
                .into_iter()
                .flat_map(BTreeMap::keys)
                .for_each(&mut *self.found);
        }
        let len = pattern.len();
        let literal = rest.first().filter(|word| !matches!(**word, "*" | "#"));
        for word in literal.into_iter().chain(rest.first().map(|_| &"*")).chain([&"#"]) {
            pattern.extend([if depth == 0 { "" } else { "." }, word]);
            let from = (Bound::Included(&**pattern), Bound::Unbounded);
            if bindings
                .range::<str, _>(from)
                .next()
                .is_some_and(|(key, _)| key.starts_with(&**pattern))
            {
                for eaten in if *word == "#" { 0..=rest.len() } else { 1..=1 } {
                    if *word != "#" || self.tried.insert((pattern.clone(), rest.len() - eaten)) {
                        self.extend(pattern, depth + 1, &rest[eaten..]);
                    }
                }
            }
            pattern.truncate(len);
        }
    }
}
