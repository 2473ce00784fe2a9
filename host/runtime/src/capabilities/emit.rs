//! Publishing from a handler, which takes a grant, and takes effect only if the call acks.

use bytesize::ByteSize;
use verdict_node::{Address, Emit, Error};

use super::Guest;
use crate::bindings::handler::verdict::plugin::output::{Header, Host};
use crate::error::Fault;

/// For one call. Each copy that an exchange makes counts.
const MAX_MESSAGES: u64 = 10_000;
const MAX_BYTES: u64 = 32 << 20;
/// Even an empty header takes memory.
const HEADER_BYTES: u64 = 48;

/// What the running call has emitted.
#[derive(Clone, Copy, Default)]
pub struct Emitted {
    messages: u64,
    pub bytes: u64,
}

impl Emitted {
    fn add(&mut self, copies: u64, bytes: u64) -> Result<(), Error> {
        let sum = Emitted { messages: self.messages + copies, bytes: self.bytes + copies * bytes };
        if sum.messages > MAX_MESSAGES || sum.bytes > MAX_BYTES {
            let bytes = ByteSize(MAX_BYTES);
            return Err(Error::invalid(format!(
                "one call can emit at most {MAX_MESSAGES} messages and {bytes}"
            )));
        }
        *self = sum;
        Ok(())
    }
}

impl Guest {
    fn stage(&mut self, emit: Emit) -> Result<(), Error> {
        emit.check(&self.terms.grants, self.terms.max_message_bytes)?;
        let bytes = emit.size() + HEADER_BYTES * emit.headers.len() as u64;
        let Some(batch) = &mut self.leash.batch else {
            return self.emitted.add(1, bytes).map(|()| self.rehearsal.emits.push(emit));
        };
        let addressed = batch.harvest.address(emit, &self.terms.grants)?;
        self.emitted.add(addressed.copies(), bytes).map(|()| batch.emits.push(addressed))
    }

    fn publish(
        &mut self,
        to: Address,
        value: Vec<u8>,
        headers: Vec<Header>,
    ) -> Result<Result<(), String>, Fault> {
        self.acted = true;
        let headers = headers.into_iter().map(|header| (header.name, header.value)).collect();
        let staged = self.stage(Emit { to, value, headers });
        self.charge_for_staged()?;
        Ok(staged.map_err(|why| self.output.refuse(why)))
    }
}

impl Host for Guest {
    fn emit(
        &mut self,
        name: String,
        key: Option<Vec<u8>>,
        value: Vec<u8>,
        headers: Vec<Header>,
    ) -> wasmtime::Result<Result<(), String>> {
        Ok(self.publish(Address::Topic { name, key }, value, headers)?)
    }

    fn route(
        &mut self,
        name: String,
        routing_key: String,
        value: Vec<u8>,
        headers: Vec<Header>,
    ) -> wasmtime::Result<Result<(), String>> {
        Ok(self.publish(Address::Exchange { name, routing_key }, value, headers)?)
    }
}
