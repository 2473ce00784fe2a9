//! Tests of the rules, with tables in memory and time under the test's control.

mod catalog;
mod model;
mod rig;
mod routing;
mod scenarios;
