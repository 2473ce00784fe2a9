//! Tests of the rules, with tables in memory and time under the test's control.

mod catalog;
mod groups;
mod handler_state;
mod model;
mod producers;
mod rig;
mod routing;
mod scenarios;
