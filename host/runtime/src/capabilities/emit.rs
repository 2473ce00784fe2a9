//! Publishing from a handler, which takes a grant. No handler has one, so every call is denied.

use super::Guest;
use crate::bindings::handler::verdict::plugin::output::{Header, Host};

impl Host for Guest {
    fn emit(
        &mut self,
        topic: String,
        _: Option<Vec<u8>>,
        _: Vec<u8>,
        _: Vec<Header>,
    ) -> Result<(), String> {
        Err(format!("this handler may not emit to {topic:?}"))
    }

    fn route(
        &mut self,
        exchange: String,
        _: String,
        _: Vec<u8>,
        _: Vec<Header>,
    ) -> Result<(), String> {
        Err(format!("this handler may not route through {exchange:?}"))
    }
}
