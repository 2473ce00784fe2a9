//! Why a plugin cannot be deployed, and why a call into one failed.

use std::time::Duration;

use bytesize::ByteSize;
use wasmtime::component::ResourceTableError;
use wasmtime::{Trap, WasmBacktrace};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The plugin or its options are wrong, and nothing changed.
    #[error("{0}")]
    Unfit(String),
    #[error(transparent)]
    Broker(#[from] verdict_node::Error),
    #[error("the Wasm runtime failed: {0:#}")]
    Host(wasmtime::Error),
}

/// A call that gave no answer. Its instance cannot be used again.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("{cause}")]
    Trap { cause: String, backtrace: String },
    #[error("timed out after {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("out of memory: the limit is {}", ByteSize(*.0))]
    OutOfMemory(u64),
    #[error("out of memory: it wants over half of the {} that all plugins share", ByteSize(*.0))]
    Greedy(u64),
    /// Not this guest's doing: it was within its own limit, and its share.
    #[error("the {} of memory that all plugins share is used up", ByteSize(*.0))]
    BudgetSpent(u64),
    #[error("the system cannot start a thread: {0}")]
    NoThread(String),
    #[error("{0}")]
    OverQuota(String),
    #[error("this call and another each needed a state key that the other had")]
    Deadlock,
    #[error("its stream was stopped")]
    Aborted,
}

impl Fault {
    pub fn backtrace(&self) -> &str {
        if let Fault::Trap { backtrace, .. } = self { backtrace } else { "" }
    }
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Fault {
        if let Some(fault) = error.downcast_ref::<Fault>() {
            return fault.clone();
        }
        if let Some(ResourceTableError::Full) = error.downcast_ref() {
            return Fault::OverQuota(
                "it holds too many WASI resources, such as requests and headers".into(),
            );
        }
        let backtrace = error.downcast_ref::<WasmBacktrace>().map(ToString::to_string);
        let cause = match (error.downcast_ref::<Trap>(), &backtrace) {
            (Some(trap), _) => trap.to_string(),
            (None, Some(_)) => format!("wasm trap: {}", error.root_cause()),
            (None, None) => format!("{error:#}"),
        };
        Fault::Trap { cause, backtrace: backtrace.unwrap_or_default() }
    }
}
