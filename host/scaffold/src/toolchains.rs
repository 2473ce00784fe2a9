//! One module per toolchain, whose `build` turns a project into its `plugin.wasm`.

mod c;
mod go;
mod node;
mod python;
mod rust;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

type Build = fn(&Path) -> Result<()>;

/// Each with the file that marks a project as its own.
const TOOLCHAINS: [(&str, Build); 5] = [
    ("Cargo.toml", rust::build),
    ("app.py", python::build),
    ("package.json", node::build),
    ("go.mod", go::build),
    (c::FLAGS, c::build),
];

pub fn build(project: &Path) -> Result<()> {
    let found = TOOLCHAINS.iter().filter(|(mark, _)| project.join(mark).is_file()).collect_vec();
    match found[..] {
        [(_, build)] => build(project),
        [] => bail!(
            "cannot tell the language of {}: it has none of {}",
            project.display(),
            TOOLCHAINS.iter().map(|(mark, _)| mark).join(", ")
        ),
        _ => bail!(
            "cannot tell the language of {}: it has {}",
            project.display(),
            found.iter().map(|(mark, _)| mark).join(" and ")
        ),
    }
}

/// Runs `install` to fill the folder `packages`, unless `manifest` has not changed since it last did.
fn install_once(manifest: &Path, packages: &Path, install: impl Fn() -> Result<()>) -> Result<()> {
    let wanted =
        fs::read(manifest).with_context(|| format!("cannot read {}", manifest.display()))?;
    let receipt = packages.join(".installed-from");
    if fs::read(&receipt).ok().as_ref() != Some(&wanted) {
        install()?;
        fs::create_dir_all(packages)?;
        fs::write(receipt, wanted)?;
    }
    Ok(())
}
