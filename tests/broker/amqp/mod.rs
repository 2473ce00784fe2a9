//! The AMQP 0-9-1 front end, driven by lapin and, for what no library would send, by a bare socket.

pub mod client;
pub mod wire;

// What RabbitMQ 4.2 does too, reply codes included.
mod acks;
mod connections;
mod consuming;
mod dead_letters;
mod frames;
mod publishing;
mod queues;
mod routing;

// What RabbitMQ lacks or does otherwise, and what needs the broker's process or command line.
mod administration;
mod differences;
mod fan_out;
mod one_log;
mod restarts;
mod returns;
