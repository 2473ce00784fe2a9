//! Python, through `componentize-py` in the project's own virtual environment.

use std::path::Path;

use anyhow::Result;

use super::install_once;
use crate::PLUGIN;
use crate::component::{BINDINGS, clear_bindings};
use crate::tool::{Tool, missing, package};

const INSTALL: &str = package("sudo apt install python3 python3-venv", "brew install python");
const INSTALL_COMPONENTIZE: &str = ".venv/bin/python -m pip install componentize-py";

pub fn build(project: &Path) -> Result<()> {
    let venv = project.join(".venv");
    install_once(&project.join("requirements.txt"), &venv, || install(project, &venv))?;

    let script = venv.join("bin/componentize-py");
    if !script.exists() {
        return Err(missing("componentize-py", INSTALL_COMPONENTIZE));
    }
    let componentize = || {
        // The script's own first line stops working when the project is moved.
        Tool::new(project, venv.join("bin/python"), INSTALL)
            .args([&script])
            .env("VIRTUAL_ENV", &venv)
            .args(["--quiet", "--wit-path", "wit"])
            // Or importing wasi:http, which also has `types`, would rename this module.
            .args(["--import-interface-name", "verdict:plugin/types@0.1.0=types"])
    };
    clear_bindings(project)?;
    componentize().args(["bindings", BINDINGS]).run()?;
    componentize().args(["componentize", "app", "--output", PLUGIN]).run()
}

fn install(project: &Path, venv: &Path) -> Result<()> {
    if !venv.join("bin/pip").exists() {
        // Debian ships Python without the part of `venv` that installs pip.
        let probe = "import importlib.util as u; print(bool(u.find_spec('ensurepip')))";
        if Tool::new(project, "python3", INSTALL).args(["-c", probe]).read()? != "True" {
            return Err(missing("Python's venv module", INSTALL));
        }
        Tool::new(project, "python3", INSTALL).args(["-m", "venv", ".venv"]).run()?;
    }
    Tool::new(project, venv.join("bin/python"), INSTALL)
        .args(["-m", "pip", "install", "--disable-pip-version-check", "-r", "requirements.txt"])
        .run()
}
