//! `verdict plugin`, which needs no broker.

mod report;
mod test;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use verdict_scaffold::{Kind, Language};

use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a project for a handler or an assignor
    New {
        dir: PathBuf,
        #[arg(long)]
        lang: Language,
        #[arg(long, default_value = "handler")]
        kind: Kind,
    },
    /// Build a project into DIR/plugin.wasm, with its language's own tools
    Build {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Run a plugin in the real sandbox over sample messages, or an assignor over a made-up group
    Test(Box<test::Args>),
}

pub fn run(out: Output, command: Command) -> Result<()> {
    match command {
        Command::New { dir, lang, kind } => {
            verdict_scaffold::create(&dir, lang, kind)?;
            let dir = dir.display().to_string();
            out.done(
                &json!({ "project": dir }),
                format!("created {dir}; its README says what to do next"),
            )
        }
        Command::Build { dir } => {
            let plugin = verdict_scaffold::build(&dir)?.display().to_string();
            out.done(&json!({ "plugin": plugin }), format!("built {plugin}"))
        }
        Command::Test(args) => test::run(out, *args),
    }
}
