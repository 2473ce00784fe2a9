//! AMQP's data: typed fields, message properties, and the record header that keeps them.
//!
//! It is here, and not in the front end, because bindings match on headers and dead-lettering
//! rewrites them with no connection present. The codec is our own so that it borrows, keeps the
//! order and type of every field, and bounds how deeply tables nest.

mod death;
mod envelope;
mod field;
mod properties;

pub use death::{Cause, DeathRecord};
pub use envelope::{ENVELOPE_HEADER, Envelope};
pub use field::{Input, Output, Syntax, Table, Value};
pub(crate) use properties::MAX_TTL_MS;
pub use properties::Properties;
