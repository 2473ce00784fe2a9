//! Verdict's data folder: the journal, the checkpoint, and each partition's log.
//!
//! Only the journal is synced before a change is confirmed. Logs and tables follow from its entries,
//! and become durable at the next checkpoint. `docs/storage.md` has the formats.

pub mod batch;
mod buffer;
mod checkpoint;
mod error;
mod files;
mod folder;
mod journal;
mod log;
mod recovery;
mod tables;
#[cfg(test)]
mod tests;

pub use buffer::Buffer;
pub use checkpoint::{Checkpoint, Checkpoints};
pub use error::{Error, Result};
pub use folder::Folder;
pub use journal::{Entry, Journal, Vote};
pub use log::{Logs, Promise, Run, StoredBatch, Unsynced};
pub use recovery::Store;
pub use tables::{Lookup, PagedTables, Snapshot};
