//! One module for each command.

pub mod bench;
pub mod dead;
pub mod demo;
pub mod deploy;
pub mod fetch;
pub mod group;
pub mod handler;
pub mod publish;
pub mod queue;
pub mod serve;
pub mod subscription;
pub mod topic;
