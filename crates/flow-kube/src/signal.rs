use std::io;

/// A future that ends at the first SIGTERM or SIGINT, for [`Controller::run`](crate::Controller::run).
///
/// From this call on, those signals no longer end the process.
#[cfg(unix)]
pub fn termination() -> io::Result<impl Future<Output = ()> + Send> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A future that ends at the first Ctrl-C, for [`Controller::run`](crate::Controller::run).
#[cfg(windows)]
pub fn termination() -> io::Result<impl Future<Output = ()> + Send> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}
