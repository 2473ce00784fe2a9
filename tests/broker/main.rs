//! Tests of the whole broker: the real binary, driven by its command line and its HTTP API, running
//! real components. They are one program, because each would otherwise be linked on its own.

mod amqp;
mod api;
mod bad_input;
mod crashes;
mod faults;
mod groups;
mod handlers;
mod harness;
mod kafka;
mod main_job;
mod manual;
mod operating;
mod order;
mod publishing;
mod pulling;
mod storage;
