//! Hooks at the end of a term. The leader keeps a file that says so, which must not outlive its term.
//!
//! It uses the current kubeconfig, and creates the Lease `hooks-example` in its namespace.
//! Give each replica on one machine a name of its own as the argument.

use std::{io, path::PathBuf, time::Duration};

use kube_handover::{BoxError, Election, Hook};

fn flag_file() -> PathBuf {
    std::env::temp_dir().join(format!("hooks-example-{}", std::env::args().nth(1).unwrap_or_default()))
}

async fn remove_flag() -> io::Result<()> {
    match tokio::fs::remove_file(flag_file()).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

#[tokio::main]
pub async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    // No hook runs on a crash, so a restarted process clears what its predecessor left.
    remove_flag().await?;

    Election::new(kube::Config::infer().await?, "hooks-example")
        // No successor starts until this has ended. It also runs on a loss, with no API server.
        .hook(Hook::before_release("remove-flag", Duration::from_secs(1), async |_| Ok(remove_flag().await?)))
        // This adds nothing to the gap. It runs even after a freeze that has outlasted the Lease.
        .hook(Hook::after_release("report", Duration::from_secs(5), async |ending| {
            remove_flag().await?;
            println!("the term has ended: {}", ending.reason());
            Ok(())
        }))
        .run(async |term| {
            tokio::fs::write(flag_file(), term.identity()).await?;
            println!("leading, as {} says", flag_file().display());
            term.stopping().await;
            io::Result::Ok(())
        })
        .await?;
    Ok(())
}
