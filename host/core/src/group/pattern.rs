//! The patterns that members subscribe with. Kafka's are in RE2's syntax, which never backtracks.

use regex::bytes::{Regex, RegexBuilder};

use crate::{Error, Result};

const MAX_COMPILED_BYTES: usize = 1 << 20;

pub struct Pattern(Regex);

impl Pattern {
    pub fn new(text: &str) -> Result<Pattern> {
        let compile = |text: &str| {
            RegexBuilder::new(text).unicode(false).size_limit(MAX_COMPILED_BYTES).build()
        };
        let plain = unquoted(text);
        // Alone first, or it could close the brackets that are put around it.
        let whole = compile(&plain).and_then(|_| compile(&format!("^(?:{plain})$")));
        whole.map(Pattern).map_err(|why| Error::Invalid(format!("the pattern is not valid: {why}")))
    }

    /// It has to match the whole name.
    pub fn matches(&self, topic: &str) -> bool {
        self.0.is_match(topic.as_bytes())
    }
}

/// Spells out `\Q…\E`, which Java's `Pattern.quote` writes and the library lacks.
fn unquoted(text: &str) -> String {
    let mut parts = text.split(r"\Q");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (literal, rest) = part.split_once(r"\E").unwrap_or((part, ""));
        plain.extend([&regex::escape(literal), rest]);
    }
    plain
}
