//! Runs another program in a project's folder, and says how to install one that is missing.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Error, Result, anyhow, ensure};

/// How to install something that comes from the system's package manager.
pub const fn package(debian: &'static str, mac: &'static str) -> &'static str {
    if cfg!(target_os = "macos") { mac } else { debian }
}

pub fn missing(what: &str, install: &str) -> Error {
    anyhow!("{what} is missing. Install it with:\n    {install}")
}

pub struct Tool {
    command: Command,
    name: String,
    install: &'static str,
}

impl Tool {
    pub fn new(project: &Path, program: impl AsRef<Path>, install: &'static str) -> Self {
        let program = program.as_ref();
        let mut command = Command::new(program);
        // Our stdout is for our own answer, which a script may be reading.
        command.current_dir(project).stdin(Stdio::null()).stdout(io::stderr()).stderr(io::stderr());
        let name = program.file_name().unwrap_or_default().to_string_lossy().into();
        Self { command, name, install }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn run(self) -> Result<()> {
        self.finish().map(drop)
    }

    /// Runs it for what it prints.
    pub fn read(mut self) -> Result<String> {
        self.command.stdout(Stdio::piped());
        self.finish()
    }

    fn finish(mut self) -> Result<String> {
        let output = self.command.output().map_err(|error| match error.kind() {
            ErrorKind::NotFound => missing(&self.name, self.install),
            _ => anyhow!("cannot run {}: {error}", self.name),
        })?;
        ensure!(output.status.success(), "{} failed ({})", self.name, output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }
}
