//! The one thread on which every election of the process talks to the API server.

use std::{
    io,
    sync::{Mutex, Once},
};

use tokio::runtime::{Builder, Handle};

use crate::{journal, sync::lock};

/// The elector's runtime. It starts at the first call, and lives as long as the process.
pub(crate) fn runtime() -> io::Result<Handle> {
    static RUNTIME: Mutex<Option<Handle>> = Mutex::new(None);
    let mut slot = lock(&RUNTIME);
    let handle = match &*slot {
        Some(handle) => handle.clone(),
        None => slot.insert(start()?).clone(),
    };
    if !tracing::dispatcher::get_default(journal::is_silent) {
        // kube logs from inside its client, and a subscriber that blocks must not hold up a renewal.
        static SILENCE: Once = Once::new();
        SILENCE.call_once(|| {
            handle.spawn(async {
                std::mem::forget(tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new()))
            });
        });
    }
    Ok(handle)
}

fn start() -> io::Result<Handle> {
    let (sender, started) = std::sync::mpsc::channel();
    std::thread::Builder::new().name("handover".into()).spawn(move || match Builder::new_current_thread()
        .enable_all()
        .thread_name("handover-setup")
        .build()
    {
        Ok(runtime) => {
            let _ = sender.send(Ok(runtime.handle().clone()));
            runtime.block_on(std::future::pending())
        }
        Err(error) => drop(sender.send(Err(error))),
    })?;
    started.recv().map_err(io::Error::other)?
}
