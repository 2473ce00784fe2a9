//! A handler's durable state, which has a quota. Every quota is zero, so state is always empty.

use super::Guest;
use crate::bindings::handler::verdict::plugin::state::Host;

impl Host for Guest {
    fn get(&mut self, _: Vec<u8>) -> Option<Vec<u8>> {
        None
    }

    fn set(&mut self, _: Vec<u8>, _: Vec<u8>) -> Result<(), String> {
        Err("this broker does not store handler state".into())
    }

    fn delete(&mut self, _: Vec<u8>) {}
}
