//! SIGTERM and SIGINT: the first ends the election, the second forces the stop.

use std::{io, sync::Arc};

use crate::{Reason, driver::Board};

/// Installs the handlers at once, on the current runtime, and returns what acts on them.
pub(super) fn listen(board: Arc<Board>) -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) =
        (tokio::signal::windows::ctrl_shutdown()?, tokio::signal::windows::ctrl_c()?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        board.terminate(Reason::Shutdown);
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        board.force();
    })
}
