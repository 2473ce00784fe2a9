//! JavaScript and TypeScript, through the `build` script of the project's `package.json`.

use std::path::Path;

use anyhow::Result;

use super::install_once;
use crate::tool::{Tool, package};

const INSTALL: &str = package(
    "sudo apt install nodejs npm  # if that is older than Node.js 20, see https://nodejs.org",
    "brew install node",
);

pub fn build(project: &Path) -> Result<()> {
    let npm = || Tool::new(project, "npm", INSTALL);
    install_once(&project.join("package.json"), &project.join("node_modules"), || {
        // The tools are development dependencies, which NODE_ENV=production would leave out.
        npm().args(["install", "--include=dev", "--no-audit", "--no-fund"]).run()
    })?;
    npm().args(["run", "build"]).run()
}
