//! `wasi:io/streams`. These differ from wasmtime's own only in that those which block, as reading
//! a response can, wait on the leash.

use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::io::streams::{
    HostInputStream as Reading, HostOutputStream as Writing,
};
use wasmtime_wasi::p2::bindings::sync::io::streams::{
    self, Host, HostInputStream, HostOutputStream,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, DynPollable, StreamError, StreamResult};

use super::Guest;
use crate::error::Fault;

type Input = Resource<DynInputStream>;
type Output = Resource<DynOutputStream>;

impl From<Fault> for StreamError {
    fn from(fault: Fault) -> StreamError {
        StreamError::Trap(fault.into())
    }
}

impl Host for Guest {
    fn convert_stream_error(&mut self, error: StreamError) -> Result<streams::StreamError> {
        Host::convert_stream_error(&mut self.resources, error)
    }
}

impl HostInputStream for Guest {
    fn read(&mut self, stream: Input, len: u64) -> StreamResult<Vec<u8>> {
        Reading::read(&mut self.resources, stream, len)
    }

    fn blocking_read(&mut self, stream: Input, len: u64) -> StreamResult<Vec<u8>> {
        self.leash.wait(Reading::blocking_read(&mut self.resources, stream, len))?
    }

    fn skip(&mut self, stream: Input, len: u64) -> StreamResult<u64> {
        Reading::skip(&mut self.resources, stream, len)
    }

    fn blocking_skip(&mut self, stream: Input, len: u64) -> StreamResult<u64> {
        self.leash.wait(Reading::blocking_skip(&mut self.resources, stream, len))?
    }

    fn subscribe(&mut self, stream: Input) -> Result<Resource<DynPollable>> {
        Reading::subscribe(&mut self.resources, stream)
    }

    fn drop(&mut self, stream: Input) -> Result<()> {
        self.leash.wait(Reading::drop(&mut self.resources, stream))?
    }
}

impl HostOutputStream for Guest {
    fn check_write(&mut self, stream: Output) -> StreamResult<u64> {
        Writing::check_write(&mut self.resources, stream)
    }

    fn write(&mut self, stream: Output, bytes: Vec<u8>) -> StreamResult<()> {
        Writing::write(&mut self.resources, stream, bytes)
    }

    fn blocking_write_and_flush(&mut self, stream: Output, bytes: Vec<u8>) -> StreamResult<()> {
        self.leash.wait(Writing::blocking_write_and_flush(&mut self.resources, stream, bytes))?
    }

    fn flush(&mut self, stream: Output) -> StreamResult<()> {
        Writing::flush(&mut self.resources, stream)
    }

    fn blocking_flush(&mut self, stream: Output) -> StreamResult<()> {
        self.leash.wait(Writing::blocking_flush(&mut self.resources, stream))?
    }

    fn write_zeroes(&mut self, stream: Output, len: u64) -> StreamResult<()> {
        Writing::write_zeroes(&mut self.resources, stream, len)
    }

    fn blocking_write_zeroes_and_flush(&mut self, stream: Output, len: u64) -> StreamResult<()> {
        self.leash.wait(Writing::blocking_write_zeroes_and_flush(
            &mut self.resources,
            stream,
            len,
        ))?
    }

    fn splice(&mut self, to: Output, from: Input, len: u64) -> StreamResult<u64> {
        Writing::splice(&mut self.resources, to, from, len)
    }

    fn blocking_splice(&mut self, to: Output, from: Input, len: u64) -> StreamResult<u64> {
        self.leash.wait(Writing::blocking_splice(&mut self.resources, to, from, len))?
    }

    fn subscribe(&mut self, stream: Output) -> Result<Resource<DynPollable>> {
        Writing::subscribe(&mut self.resources, stream)
    }

    fn drop(&mut self, stream: Output) -> Result<()> {
        self.leash.wait(Writing::drop(&mut self.resources, stream))?
    }
}
