//! The components that ship inside the binary. `plugins/build` makes them.

use bytes::Bytes;
use itertools::Itertools;

use crate::{Error, Result};

type Bundle = &'static [(&'static str, &'static [u8])];

macro_rules! bundle {
    ($($name:literal),*) => {
        &[$(($name, include_bytes!(concat!("../../../plugins/dist/", $name, ".wasm")))),*]
    };
}

pub const HANDLERS: Bundle = bundle!("ack-all", "validate-json");
pub const ASSIGNORS: Bundle = bundle!("range", "sticky");

/// Finds a component by name; `kind` is what to call the bundle's members if there is none.
pub fn bundled(bundle: Bundle, kind: &str, name: &str) -> Result<Bytes> {
    let found = bundle.iter().find(|(candidate, _)| *candidate == name);
    found.map(|(_, code)| Bytes::from_static(code)).ok_or_else(|| {
        let names = bundle.iter().map(|(name, _)| name).join(", ");
        Error::Unfit(format!("there is no bundled {kind} named {name:?}; there are: {names}"))
    })
}

/// `uniform` is Kafka's name for what `sticky` does.
pub fn bundled_assignor(name: &str) -> Result<Bytes> {
    bundled(ASSIGNORS, "assignor", if name == "uniform" { "sticky" } else { name })
}
