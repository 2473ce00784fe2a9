//! The data folder itself: its lock, its format version, and the space left beside it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::At;
use crate::{Error, Result, files};

const FORMAT: &str = "verdict 1";

/// A data folder that this process alone may use, until this is dropped.
pub struct Folder {
    path: PathBuf,
    lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Folder> {
        // Messages and handlers' settings are nobody else's business.
        DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)?;
        let (format_path, lock_path) = (path.join("format"), path.join("lock"));
        let harmless = [lock_path.clone(), files::draft_of(&format_path), path.join("lost+found")];
        let hidden =
            |entry: &Path| entry.file_name().is_some_and(|n| n.as_encoded_bytes()[0] == b'.');
        let foreign = |entry: &PathBuf| !harmless.contains(entry) && !hidden(entry);
        if files::list(path)?.iter().any(foreign) && !format_path.exists() {
            return Err(Error::unusable(path, "is neither empty nor a Verdict data folder"));
        }

        let lock = files::open(&lock_path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(Error::unusable(path, "is in use by another Verdict broker"));
            }
            locked => locked.at(&lock_path)?,
        }

        if !format_path.exists() {
            files::replace(&format_path, format!("{FORMAT}\n").as_bytes())?;
            files::sync_parent(path)?;
        }
        let format = fs::read_to_string(&format_path).at(&format_path)?;
        if format.trim() != FORMAT {
            let problem =
                format!("has the format {:?}; this build reads {FORMAT:?}", format.trim());
            return Err(Error::unusable(path, problem));
        }
        Ok(Folder { path: path.into(), lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A folder inside this one, made durably if it is missing.
    pub fn subfolder(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        if !path.exists() {
            fs::create_dir(&path).at(&path)?;
            files::sync(&self.path)?;
        }
        Ok(path)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let stats = rustix::fs::fstatvfs(&self.lock).at(&self.path)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }
}
