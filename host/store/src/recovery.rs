//! Opening a data folder: go back to the last checkpoint, then apply the journal from there.

use std::path::Path;

use verdict_core::{Effects, State};

use crate::{Checkpoints, Error, Folder, Journal, Logs, PagedTables, Result};

const JOURNAL_FILE_BYTES: u64 = 32 << 20;
const REPLAY_BYTES: u64 = 1 << 20;

/// An open data folder, in parts that different threads can own.
pub struct Store {
    pub state: State,
    pub tables: PagedTables,
    pub logs: Logs,
    pub journal: Journal,
    pub checkpoints: Checkpoints,
    /// How many journal entries came after the checkpoint.
    pub replayed: u64,
    pub folder: Folder,
}

impl Store {
    pub fn open(path: &Path) -> Result<Store> {
        Store::open_with(path, JOURNAL_FILE_BYTES)
    }

    pub(crate) fn open_with(path: &Path, journal_file_bytes: u64) -> Result<Store> {
        let folder = Folder::open(path)?;
        let checkpoints = Checkpoints::open(&path.join("checkpoint.redb"))?;
        let (mut state, manifest) = checkpoints.load()?;
        let mut tables = PagedTables::new(checkpoints.snapshot()?);

        // Check that the journal can rebuild the logs before cutting anything off them.
        let journal_path = folder.subfolder("journal")?;
        let journal = Journal::open(&journal_path, journal_file_bytes)?;
        let (held, next) = (journal.indexes(), state.applied + 1);
        if !(held.start..=held.end).contains(&next) {
            let problem =
                format!("holds entries {held:?}, but the checkpoint needs those from {next}");
            return Err(Error::unusable(&journal_path, problem));
        }
        let logs = Logs::recover(folder.subfolder("topics")?, manifest)?;

        while state.applied + 1 < held.end {
            let mut effects = Effects::default();
            for entry in journal.read(state.applied + 1, REPLAY_BYTES)? {
                let failed = |why: String| {
                    Error::unusable(
                        &journal_path,
                        format!("cannot replay entry {}: {why}", entry.index),
                    )
                };
                for command in entry.commands().map_err(failed)? {
                    // A command that was refused the first time is refused again, to no effect.
                    let reply =
                        state.apply(&mut tables, entry.index, entry.now, command, &mut effects);
                    if let Err(verdict_core::Error::Storage(why)) = reply {
                        return Err(failed(why));
                    }
                }
                state.applied = entry.index;
            }
            logs.apply(effects.logs)?;
        }
        Ok(Store { state, tables, logs, journal, checkpoints, replayed: held.end - next, folder })
    }
}
