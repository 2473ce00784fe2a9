//! What may be a name. The rules are Kafka's, so every topic is reachable by its clients.

use crate::error::require;
use crate::{Kind, Result};

const MAX_LEN: usize = 249;
const DEAD_SUFFIX: &str = ".dead";

pub(crate) fn check(kind: Kind, name: &str) -> Result<()> {
    // A subscription's name has to leave room for that of its dead-letter topic.
    let max = if kind == Kind::Topic { MAX_LEN } else { MAX_LEN - DEAD_SUFFIX.len() };
    require!((1..=max).contains(&name.len()), "a {kind} name must have 1 to {max} characters");
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    require!(
        name.chars().all(allowed) && name != "." && name != "..",
        "{name:?} is not a valid {kind} name: use ASCII letters, digits, '.', '_' and '-'"
    );
    Ok(())
}

pub(crate) fn dead_topic(subscription: &str) -> String {
    format!("{subscription}{DEAD_SUFFIX}")
}
