//! Building the other Rust electors, which have a workspace of their own.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

/// The cargo that runs or built this, without the variables that it sets for a test or a benchmark.
///
/// ring's build script watches those, so inheriting them would rebuild everything that uses TLS.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or(env!("CARGO").into()));
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Builds these packages of `peers/`, or the bare electors if none is named, and gives the folder with the programs.
///
/// They go into `PEERS_TARGET_DIR` if that is set, and else into `peers/target`.
pub fn build_peers(packages: &[&str]) -> PathBuf {
    build(packages, "dev").join("debug")
}

/// Builds one package with cargo's release settings, and gives its program.
pub fn build_optimised_peer(package: &str) -> PathBuf {
    build(&[package], "release").join("release").join(package)
}

fn build(packages: &[&str], profile: &str) -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../peers");
    let target = workspace.join(env::var_os("PEERS_TARGET_DIR").unwrap_or("target".into()));
    let mut cargo = cargo();
    cargo
        .current_dir(&workspace)
        .args(["build", "--locked", "--profile", profile, "--target-dir"])
        .arg(&target);
    cargo.args(packages.iter().flat_map(|package| ["--package", package]));
    assert!(cargo.status().expect("start cargo").success(), "cannot build the peers");
    target
}
