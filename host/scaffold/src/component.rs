//! The steps before and after a compiler that knows only core modules: bindings, and wrapping.
//!
//! These are the libraries behind `wit-bindgen` and `wasm-tools`, which users then need not install.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_bindgen_core::wit_parser::{Resolve, WorldId};
use wit_bindgen_core::{Files, WorldGenerator};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};

use crate::PLUGIN;

pub const BINDINGS: &str = "bindings";

pub struct World {
    resolve: Resolve,
    id: WorldId,
}

impl World {
    pub fn read(project: &Path) -> Result<Self> {
        let mut resolve = Resolve::default();
        let (package, _) = resolve.push_dir(project.join("wit"))?;
        let id = resolve.select_world(&[package], None)?;
        Ok(Self { resolve, id })
    }

    pub fn write_bindings(&self, project: &Path, generator: &mut dyn WorldGenerator) -> Result<()> {
        let mut files = Files::default();
        generator.generate(&mut self.resolve.clone(), self.id, &mut files)?;
        let folder = clear_bindings(project)?;
        for (name, contents) in files.iter() {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&folder))
                .and_then(|()| fs::write(&path, contents))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// Turns the project's plugin from a WASI 0.1 module into a component of this world.
    pub fn wrap(&self, project: &Path) -> Result<()> {
        let plugin = project.join(PLUGIN);
        let mut module = fs::read(&plugin).context("the compiler wrote no module")?;
        embed_component_metadata(&mut module, &self.resolve, self.id, StringEncoding::UTF8)?;
        let component = encode(&module).context("the code does not fit the world in wit/")?;
        Ok(fs::write(plugin, component)?)
    }
}

fn encode(module: &[u8]) -> Result<Vec<u8>> {
    ComponentEncoder::default()
        .validate(true)
        .module(module)?
        .adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?
        .encode()
}

/// Bindings are written anew for each build, so that none outlive a change to the world.
pub fn clear_bindings(project: &Path) -> Result<PathBuf> {
    let folder = project.join(BINDINGS);
    let mark = folder.join(".generated");
    if folder.exists() {
        ensure!(mark.exists(), "{} is in the way of the generated bindings", folder.display());
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot clear {}", folder.display()))?;
    }
    fs::create_dir(&folder)?;
    fs::write(mark, "`verdict plugin build` replaces this folder.\n")?;
    Ok(folder)
}
