//! A broker in a child process and a temporary folder, for `demo` and `bench`. Both go when it is
//! dropped, or when the user interrupts.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::client::Client;
use crate::commands::serve::READY_PREFIX;
use crate::signals;

pub struct Scratch {
    pub folder: PathBuf,
    owned: Arc<Mutex<Owned>>,
}

struct Owned {
    broker: Option<Child>,
    folder: Option<TempDir>,
}

impl Owned {
    fn kill(&mut self) {
        if let Some(mut broker) = self.broker.take() {
            let _ = broker.kill();
            let _ = broker.wait();
        }
    }

    fn clean_up(&mut self) {
        self.kill();
        self.folder = None;
    }
}

fn lock(owned: &Mutex<Owned>) -> MutexGuard<'_, Owned> {
    owned.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Scratch {
    pub fn new(parent: &Path) -> Result<Scratch> {
        let folder = tempfile::Builder::new().prefix("verdict-scratch-").tempdir_in(parent)?;
        let path = folder.path().to_owned();
        let owned = Arc::new(Mutex::new(Owned { broker: None, folder: Some(folder) }));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (interrupted, on_interrupt) =
            (runtime.block_on(async { signals::stop_requested() })?, owned.clone());
        std::thread::spawn(move || {
            runtime.block_on(interrupted);
            let mut owned = lock(&on_interrupt);
            owned.clean_up();
            std::process::exit(130);
        });
        Ok(Scratch { folder: path, owned })
    }

    /// Starts the broker with its default settings, and returns once it is ready.
    pub fn start(&self) -> Result<Client> {
        let mut serve = Command::new(std::env::current_exe()?);
        serve.arg("serve");
        serve.args(["--http", "--amqp", "--kafka"].iter().flat_map(|port| [port, "127.0.0.1:0"]));
        serve.args(["--log", "error", "--data"]);
        serve.arg(self.folder.join("data")).env_clear().stdin(Stdio::null()).stdout(Stdio::piped());
        let stdout = lock(&self.owned).broker.insert(serve.spawn()?).stdout.take();

        let line = stdout.and_then(|stdout| BufReader::new(stdout).lines().next()?.ok());
        let url = line.as_ref().and_then(|line| line.strip_prefix(READY_PREFIX));
        Ok(Client::new(url.context("the broker did not start")?))
    }

    /// Ends the broker as `kill -9` does.
    pub fn kill(&self) {
        lock(&self.owned).kill();
    }

    pub fn process_id(&self) -> Option<u32> {
        lock(&self.owned).broker.as_ref().map(Child::id)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        lock(&self.owned).clean_up();
    }
}
