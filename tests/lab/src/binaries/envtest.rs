//! The envtest release of controller-tools, checked against the SHA-512 in its published index.

use std::{env::consts, error::Error, fs, path::Path, process::Command};

use ring::digest::{SHA512, digest};

use super::run;

pub(super) const INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";

pub(super) fn archive_name() -> String {
    let system = if consts::OS == "macos" { "darwin" } else { consts::OS };
    let architecture = match consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("envtest-v1.34.1-{system}-{architecture}.tar.gz")
}

pub(super) fn sha512(bytes: &[u8]) -> String {
    digest(&SHA512, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Downloads the release and unpacks it as `target`, which appears whole or not at all.
pub(super) fn install(index_url: &str, target: &Path) -> Result<(), Box<dyn Error>> {
    let name = archive_name();
    let index = String::from_utf8(download(index_url)?)?;
    let field = |key| entry_field(&index, &name, key).ok_or(format!("the index has no {key} for {name}"));
    let (published, url) = (field("hash")?, field("selfLink")?);

    let archive = download(url)?;
    let actual = sha512(&archive);
    if actual != published {
        return Err(format!("the checksum of {name} is {actual}, but the index says {published}").into());
    }

    let staging = tempfile::tempdir_in(target.parent().ok_or("the cache has no parent")?)?;
    fs::write(staging.path().join(&name), archive)?;
    run(Command::new("tar").args(["-xzf", &name]).current_dir(staging.path()))?;
    Ok(fs::rename(staging.path().join("controller-tools/envtest"), target)?)
}

/// An entry is a line with the archive's name, and then one line for each of its two fields.
fn entry_field<'a>(index: &'a str, archive: &str, key: &str) -> Option<&'a str> {
    let lines = index.lines().map(str::trim).skip_while(|line| line.strip_suffix(':') != Some(archive));
    lines.skip(1).take(2).find_map(|line| line.strip_prefix(key)?.strip_prefix(": "))
}

fn download(url: &str) -> Result<Vec<u8>, String> {
    run(Command::new("curl")
        .args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https"])
        .args(["--noproxy", "127.0.0.1", "--connect-timeout", "20", "--max-time", "900", "--url", url]))
}
