//! Prometheus from the packages of Debian or Ubuntu, since conda-forge's has no promtool.

use std::{
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::{announce, run};

/// Only newer distributions have promtool in a package of its own.
const PACKAGES: &str = "?or(?exact-name(prometheus),?exact-name(promtool))";

/// The program `name` in `folder`, which is filled once. It needs no root, and installs no service.
pub(super) fn prometheus(name: &str, folder: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let program = folder.join(name);
    if program.is_file() {
        return Ok(program);
    }
    announce(&format!("fetching Prometheus with apt into {folder:?}"));
    fs::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    let staged = staging.path();
    fs::create_dir_all(staged.join("lists/partial"))?;
    for arguments in [&["update"][..], &["download", PACKAGES]] {
        let own = [("State::Lists", staged.join("lists")), ("Cache", staged.to_owned())];
        let options = own.map(|(key, path)| format!("--option=Dir::{key}={}", path.display()));
        run(Command::new("apt-get").args(options).args(arguments).current_dir(staged))?;
    }
    for entry in fs::read_dir(staged)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            run(Command::new("dpkg-deb").arg("--extract").arg(path).arg(staged.join("root")))?;
        }
    }
    for name in super::Binary::OF_PROMETHEUS.map(super::Binary::file_name) {
        fs::rename(staged.join("root/usr/bin").join(name), folder.join(name))?;
    }
    Ok(program)
}
