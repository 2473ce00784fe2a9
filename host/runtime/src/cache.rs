//! Compiled code on disk, so that a restart does not compile again. Losing it costs only time.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};

use wasmtime::component::Component;
use wasmtime::{Engine, Result};

pub struct Cache {
    folder: PathBuf,
    engine: Engine,
    /// Ends each file name, so that code from another wasmtime or processor is never looked at.
    suffix: String,
}

impl Cache {
    pub fn new(folder: PathBuf, engine: &Engine) -> Cache {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Cache { folder, engine: engine.clone(), suffix: format!("-{:016x}.cwasm", hasher.finish()) }
    }

    fn path(&self, hash: &str) -> PathBuf {
        self.folder.join(format!("{hash}{}", self.suffix))
    }

    #[expect(unsafe_code)]
    pub fn load(&self, hash: &str) -> Option<Component> {
        let path = self.path(hash);
        let file = fs::read(&path).ok()?;
        let (code, crc) = file.split_last_chunk()?;
        if crc_fast::crc32_iscsi(code) != u32::from_le_bytes(*crc) {
            tracing::warn!(file = %path.display(), "ignoring damaged compiled code");
            return None;
        }
        // SAFETY: only `store` writes here, only what our own compiler produced, and never in
        // place. The checksum shows that the file is still that.
        unsafe { Component::deserialize_file(&self.engine, &path) }.ok()
    }

    pub fn store(&self, hash: &str, component: &Component) {
        let write = |path: &Path| -> Result<()> {
            let mut code = component.serialize()?;
            code.extend(crc_fast::crc32_iscsi(&code).to_le_bytes());
            fs::create_dir_all(&self.folder)?;
            let mut draft = tempfile::Builder::new().prefix(hash).tempfile_in(&self.folder)?;
            draft.write_all(&code)?;
            draft.persist(path)?;
            Ok(())
        };
        if let Err(error) = write(&self.path(hash)) {
            tracing::warn!(folder = %self.folder.display(), %error, "cannot cache compiled code");
        }
    }

    /// Removes the files of every plugin for which `keep` is false, and those of other engines.
    pub fn prune(&self, keep: impl Fn(&str) -> bool) {
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            let foreign = name.ends_with(".cwasm") && !name.ends_with(&self.suffix);
            if foreign || !name.get(..64).is_some_and(&keep) {
                let _ = fs::remove_file(file.path());
            }
        }
    }
}
