//! Go, with the stock compiler, in the way of `componentize-go`.

use std::path::Path;

use anyhow::Result;
use wit_bindgen_go::Opts;

use crate::PLUGIN;
use crate::component::{BINDINGS, World};
use crate::tool::{Tool, package};

const INSTALL: &str = package(
    "sudo apt install golang-go  # if that is older than 1.25, see https://go.dev/dl",
    "brew install go",
);

pub fn build(project: &Path) -> Result<()> {
    let go = || Tool::new(project, "go", INSTALL).env("GOOS", "wasip1").env("GOARCH", "wasm");
    // A `go.work` further up would not list this module.
    let go = || go().env("GOWORK", "off");
    let module = go().args(["list", "-m"]).read()?;

    let world = World::read(project)?;
    let options = Opts {
        pkg_name: Some(format!("{module}/{BINDINGS}")),
        export_pkg_name: Some(module),
        ..Opts::default()
    };
    world.write_bindings(project, &mut *options.build())?;

    // -mod=mod fills in go.sum, which a new project lacks.
    go().args(["build", "-mod=mod", "-trimpath", "-buildvcs=false", "-buildmode=c-shared"])
        .args(["-ldflags=-checklinkname=0", "-o", PLUGIN])
        .run()?;
    world.wrap(project)
}
