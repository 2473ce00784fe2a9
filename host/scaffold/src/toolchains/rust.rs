//! Rust, whose `wasm32-wasip2` target makes components by itself.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::PLUGIN;
use crate::tool::{Tool, missing};

const TARGET: &str = "wasm32-wasip2";
const INSTALL: &str = "curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -t wasm32-wasip2";

pub fn build(project: &Path) -> Result<()> {
    let libraries = Tool::new(project, "rustc", INSTALL)
        .args(["--print", "target-libdir", "--target", TARGET])
        .read()?;
    if !Path::new(&libraries).is_dir() {
        let install = format!("rustup target add {TARGET}");
        return Err(missing(&format!("Rust's target {TARGET}"), &install));
    }

    // Cargo's settings can move the target folder, so it has to say where the component is.
    let messages = Tool::new(project, "cargo", INSTALL)
        .args(["build", "--release", "--lib", "--target", TARGET])
        .args(["--message-format", "json-render-diagnostics"])
        .read()?;
    let component = (messages.lines().rev().find_map(component_in))
        .context("Cargo built no component: is crate-type = [\"cdylib\"] under [lib]?")?;
    fs::write(project.join(PLUGIN), fs::read(component)?)?;
    Ok(())
}

fn component_in(message: &str) -> Option<String> {
    let message: Value = serde_json::from_str(message).ok()?;
    let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
    files.find(|file| file.ends_with(".wasm")).map(String::from)
}
