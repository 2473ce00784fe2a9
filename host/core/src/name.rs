//! Names, each within a vhost, and what may be one.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{Kind, Result};

pub const DEFAULT_VHOST: &str = "/";
const MAX_PLAIN_LEN: usize = 249;
const MAX_AMQP_LEN: usize = 255;
const DEAD_SUFFIX: &str = ".dead";

/// It displays as its local part. Its debug form, which errors use, is quoted and names the vhost.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name {
    pub vhost: Arc<str>,
    pub local: Arc<str>,
}

impl Name {
    pub fn new(vhost: &Arc<str>, local: &str) -> Name {
        Name { vhost: vhost.clone(), local: local.into() }
    }

    /// Another name in the same vhost.
    pub fn sibling(&self, local: &str) -> Name {
        Name::new(&self.vhost, local)
    }

    /// The names for its dead-letter topic, best first. AMQP programs often have a queue of their
    /// own under the first, and must be let to.
    pub(crate) fn dead_topics(&self) -> impl Iterator<Item = Name> {
        (0..).map(move |marks| self.sibling(&format!("{self}{DEAD_SUFFIX}{}", "~".repeat(marks))))
    }

    /// Kafka's rule, so that its clients can reach the topic.
    pub fn check_plain(&self, kind: Kind) -> Result<()> {
        // A subscription's name has to leave room for that of its dead-letter topic.
        let max = MAX_PLAIN_LEN - if kind == Kind::Topic { 0 } else { DEAD_SUFFIX.len() };
        let name = &*self.local;
        require!((1..=max).contains(&name.len()), "a {kind} name must have 1 to {max} characters");
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        require!(
            name.chars().all(allowed) && name != "." && name != "..",
            "{name:?} is not a valid {kind} name: use ASCII letters, digits, '.', '_' and '-'"
        );
        Ok(())
    }
}

/// AMQP's rule: any text that fits a short string.
pub(crate) fn check_amqp(kind: Kind, name: &str) -> Result<()> {
    let fits = (1..=MAX_AMQP_LEN).contains(&name.len());
    require!(fits, "the name of this {kind} must have 1 to {MAX_AMQP_LEN} bytes");
    Ok(())
}

impl From<&str> for Name {
    fn from(local: &str) -> Name {
        Name { vhost: DEFAULT_VHOST.into(), local: local.into() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.local)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.vhost {
            DEFAULT_VHOST => write!(f, "{:?}", self.local),
            vhost => write!(f, "{:?} in the vhost {vhost:?}", self.local),
        }
    }
}
