//! The Kafka front end, driven by rskafka and, where a test needs each request, by a bare socket.

mod batch;
mod member;
mod wire;

mod administration;
mod bad_batches;
mod classic_groups;
mod consumer_groups;
mod fetching;
mod offsets;
mod one_log;
mod producing;
mod real_client;
mod share_groups;
mod versions;
