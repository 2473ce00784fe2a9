//! Checkpoints: the state, its tables and each segment's length, recorded in one transaction.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use verdict_core::{Key, State};

use crate::log::{Manifest, Unsynced};
use crate::tables::{Changes, StoredKey, stored_key};
use crate::{Error, PagedTables, Result, Snapshot, files};

const ROWS: TableDefinition<'_, &StoredKey, &[u8]> = TableDefinition::new("rows");
/// Holds one value: a version, the state, and the manifest of the logs.
const HEAD: TableDefinition<'_, (), &[u8]> = TableDefinition::new("head");
const HEAD_VERSION: u8 = 2;
/// Syncs that wait at the same time share the file system's commits, which helps many small files.
/// But the journal has to wait behind all that they put in the disk's queue, so a few get few threads.
const FILES_PER_THREAD: usize = 32;
const CACHE_BYTES: usize = 8 << 20;

pub struct Checkpoints {
    database: Database,
    path: PathBuf,
}

/// The state as of one journal entry, taken quickly so that it can be written at leisure.
pub struct Checkpoint {
    state: Vec<u8>,
    changes: Arc<Changes>,
}

impl Checkpoint {
    pub fn take(state: &State, tables: &mut PagedTables) -> Checkpoint {
        Checkpoint { state: encode_state(state), changes: tables.freeze() }
    }
}

fn encode_state(state: &State) -> Vec<u8> {
    postcard::to_stdvec(&(HEAD_VERSION, state)).expect("the state is plain data")
}

fn encode_head(state: Vec<u8>, manifest: &Manifest) -> Vec<u8> {
    files::seal(&[], postcard::to_io(manifest, state).expect("the manifest is plain data"))
}

impl Checkpoints {
    pub(crate) fn open(path: &Path) -> Result<Checkpoints> {
        let open = |file: &Path| {
            let database = Database::builder().set_cache_size(CACHE_BYTES).create(file);
            Ok(Checkpoints { database: database.map_err(|e| failed(file, e))?, path: path.into() })
        };
        if !path.exists() {
            let draft = files::draft_of(path);
            files::remove(&draft)?;
            let head = encode_head(encode_state(&State::default()), &Manifest::new());
            open(&draft)?.record(&head, &Changes::default()).map_err(|e| failed(&draft, e))?;
            files::rename(&draft, path)?;
        }
        open(path)
    }

    pub(crate) fn load(&self) -> Result<(State, Manifest)> {
        let read = || -> Result<Option<Vec<u8>>, redb::Error> {
            let table = self.database.begin_read()?.open_table(HEAD)?;
            Ok(table.get(())?.map(|head| head.value().to_vec()))
        };
        let sealed = read().map_err(|error| failed(&self.path, error))?.unwrap_or_default();
        match files::unseal(&[], &sealed).and_then(<[u8]>::split_first) {
            Some((&HEAD_VERSION, head)) => {
                postcard::from_bytes(head).map_err(|e| failed(&self.path, e))
            }
            Some(_) => Err(failed(&self.path, "its state is of an unknown version")),
            None => Err(failed(&self.path, "its state fails its checksum")),
        }
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        let open =
            || -> Result<_, redb::Error> { Ok(self.database.begin_read()?.open_table(ROWS)?) };
        Ok(Snapshot { rows: open().map_err(|e| failed(&self.path, e))?, path: self.path.clone() })
    }

    /// Makes a checkpoint durable, then removes the files that only the last one needed.
    /// `logs` must be as of the same entry. Give the result to [`PagedTables::advance`].
    pub fn write(&self, checkpoint: Checkpoint, logs: Unsynced) -> Result<Snapshot> {
        let threads = (logs.written.len() / FILES_PER_THREAD).clamp(2, 8);
        files::in_parallel(&logs.written, threads, |path| files::sync(path))?;
        let head = encode_head(checkpoint.state, &logs.manifest);
        self.record(&head, &checkpoint.changes).map_err(|e| failed(&self.path, e))?;
        logs.doomed.iter().try_for_each(|path| files::remove(path))?;
        self.snapshot()
    }

    fn record(&self, head: &[u8], changes: &Changes) -> Result<(), redb::Error> {
        let mut transaction = self.database.begin_write()?;
        // Without this, opening after a crash reads the whole file.
        transaction.set_quick_repair(true);
        transaction.open_table(HEAD)?.insert((), head)?;
        let mut rows = transaction.open_table(ROWS)?;
        for (&key, value) in &changes.rows {
            let key = stored_key(key);
            match value {
                Some(value) => rows.insert(&key, &*files::seal(&key, value.to_vec()))?,
                None => rows.remove(&key)?,
            };
        }
        for keys in changes.discarded.iter().map(|&table| Key::all_of(table)) {
            rows.retain_in(&stored_key(keys.start)..&stored_key(keys.end), |_, _| false)?;
        }
        drop(rows);
        Ok(transaction.commit()?)
    }
}

fn failed(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::unusable(path, format!("cannot be used: {error}"))
}
