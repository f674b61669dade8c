//! A store outside Kubernetes, fenced with the term's token.
//!
//! No elector can take back a write that has left the process, or that waits in a system call. So the store
//! keeps the highest token that it has seen, and refuses a lower one in the same step as it writes. Here the
//! step is a file lock. In SQL it is `UPDATE ... SET token = $1 WHERE token <= $1`.
//!
//! It keeps one for each Widget, since with shards several terms write at once.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use kube_handover::Token;

const TOKENS: &str = ".tokens";

/// A directory with one file for each Widget.
#[derive(Clone)]
pub struct Inventory(PathBuf);

impl Inventory {
    pub fn open(directory: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(directory.join(TOKENS))?;
        Ok(Self(directory))
    }

    /// Writes a Widget's entry, or with `None` removes it.
    pub async fn set(&self, token: Token, name: String, color: Option<String>) -> io::Result<()> {
        let directory = self.0.clone();
        let write = move || {
            let _lock = fence(&directory, &name, token.get())?;
            match color {
                Some(color) => fs::write(directory.join(name), color),
                None => unless_missing(fs::remove_file(directory.join(name))).map(drop),
            }
        };
        tokio::task::spawn_blocking(write).await?
    }
}

/// Locks the store for a writer with this token, unless a later term has written that entry.
fn fence(directory: &Path, name: &str, token: u64) -> io::Result<File> {
    let lock = File::create(directory.join(".lock"))?;
    lock.lock()?;
    let tokens = directory.join(TOKENS);
    let stored = unless_missing(fs::read_to_string(tokens.join(name)))?;
    let highest: u64 = stored.map_or(Ok(0), |text| text.parse()).map_err(io::Error::other)?;
    if token < highest {
        return Err(io::Error::other(format!("the token {token} is stale: {highest} has written already")));
    }
    if token > highest {
        fs::write(tokens.join(".new"), token.to_string())?;
        fs::rename(tokens.join(".new"), tokens.join(name))?;
    }
    Ok(lock)
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
