//! Starts plugin projects, and builds them with each language's own tools.

mod component;
mod template;
mod tool;
mod toolchains;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use template::create;

const PLUGIN: &str = "plugin.wasm";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    Python,
    Js,
    Ts,
    Go,
    C,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Handler,
    Assignor,
}

/// Builds the project in `dir`, and returns its component. A failed build leaves none.
///
/// Whether that is a handler or an assignor is up to the project's `wit/world.wit`.
pub fn build(dir: &Path) -> Result<PathBuf> {
    let project = dir.canonicalize().with_context(|| format!("cannot open {}", dir.display()))?;
    ensure!(
        project.join("wit").is_dir(),
        "{} is not a plugin project: it has no wit/. Start one with `verdict plugin new`",
        project.display()
    );
    let plugin = project.join(PLUGIN);
    remove(&plugin)?;
    if let Err(error) = toolchains::build(&project).and_then(|()| check(&plugin)) {
        // A tool can fail after it has written something.
        remove(&plugin)?;
        return Err(error);
    }
    Ok(dir.join(PLUGIN))
}

fn check(plugin: &Path) -> Result<()> {
    let code = fs::read(plugin).with_context(|| format!("the build did not write {PLUGIN}"))?;
    ensure!(wasmparser::Parser::is_component(&code), "what was built is not a component");
    Ok(())
}

fn remove(file: &Path) -> Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            bail!("cannot remove {}: {error}", file.display())
        }
        _ => Ok(()),
    }
}
