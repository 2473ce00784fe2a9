//! What can go wrong with a data folder. Every error names the file.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("{} is damaged at byte {offset}: {problem}", path.display())]
    Damaged { path: PathBuf, offset: u64, problem: String },
    /// The folder is locked, foreign, incomplete, or of another format.
    #[error("{} {problem}", path.display())]
    Unusable { path: PathBuf, problem: String },
    /// Retention or a deletion got there first.
    #[error("those messages are no longer stored")]
    Gone,
}

impl Error {
    pub(crate) fn damaged(path: &Path, offset: u64, problem: impl Into<String>) -> Error {
        Error::Damaged { path: path.into(), offset, problem: problem.into() }
    }

    pub(crate) fn unusable(path: &Path, problem: impl Into<String>) -> Error {
        Error::Unusable { path: path.into(), problem: problem.into() }
    }
}

/// Attaches a path to an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::Io { path: path.into(), error: error.into() })
    }
}
