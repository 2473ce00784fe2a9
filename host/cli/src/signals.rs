//! Being asked to stop.

use tokio::signal::unix::{SignalKind, signal};

/// Takes over SIGTERM and SIGINT now, and returns what resolves at the first of them.
/// Call it inside a Tokio runtime.
pub fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
