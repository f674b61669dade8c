//! SIGTERM and SIGINT: the first ends the election, the second forces the stop.

use std::{io, sync::Arc, time::Duration};

use crate::{Reason, candidate::Commons};

/// An init process and the runtime can each deliver the same SIGTERM. A second Ctrl-C is always meant.
pub const SAME_SIGTERM_WITHIN: Duration = Duration::from_secs(1);

/// Installs the handlers at once, on the current runtime, and returns what acts on them.
pub(super) fn listen(commons: Arc<Commons>) -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) =
        (tokio::signal::windows::ctrl_shutdown()?, tokio::signal::windows::ctrl_c()?);
    Ok(async move {
        let repeats = tokio::select! {
            _ = terminate.recv() => SAME_SIGTERM_WITHIN,
            _ = interrupt.recv() => Duration::ZERO,
        };
        let first = std::time::Instant::now();
        commons.shutdown.begin(Reason::Shutdown);
        while tokio::select! { _ = terminate.recv() => first.elapsed() < repeats, _ = interrupt.recv() => false }
        {
        }
        commons.shutdown.force();
    })
}
