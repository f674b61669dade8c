//! Building the other Rust electors, which have a workspace of their own.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

/// Builds these packages of `peers/`, or all of them if none is named, and gives the folder with the programs.
///
/// They go into `PEERS_TARGET_DIR` if that is set, and else into `peers/target`.
pub fn build_peers(packages: &[&str]) -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../peers");
    let target = workspace.join(env::var_os("PEERS_TARGET_DIR").unwrap_or("target".into()));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&workspace).args(["build", "--locked", "--target-dir"]).arg(&target);
    cargo.args(packages.iter().flat_map(|package| ["--package", package]));
    assert!(cargo.status().expect("start cargo").success(), "cannot build the peers");
    target.join("debug")
}
