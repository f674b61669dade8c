//! `install`: copies this binary, so that an init container can add it to any image.

use std::{
    fs::{File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kube-handover install /handover\n  kube-handover install ~/bin/kubectl-handover"
)]
pub struct Args {
    /// The file to write, or a folder to put `kube-handover` in
    path: PathBuf,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let names_folder = args.path.is_dir() || args.path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let target = if names_folder { args.path.join("kube-handover") } else { args.path };
    copy_self(&target).with_context(|| format!("cannot install to {target:?}"))?;
    crate::text::print(&format!("installed {}", target.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// Renames a finished copy into place, which also works while the old one runs.
fn copy_self(target: &Path) -> io::Result<()> {
    if target.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it exists, and is not a regular file"));
    }
    let target = std::path::absolute(target)?;
    let folder = target.parent().unwrap_or(&target);
    std::fs::create_dir_all(folder)?;
    let mut copy = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut File::open(std::env::current_exe()?)?, copy.as_file_mut())?;
    // The main container may run as another user.
    copy.as_file().set_permissions(Permissions::from_mode(0o755))?;
    copy.persist(&target)?;
    Ok(())
}
