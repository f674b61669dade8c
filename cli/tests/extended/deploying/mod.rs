//! `inject` and the manifests in deploy/, with the programs by which people deploy, and with Kubernetes' controllers.

mod controllers;
mod helm;
mod kustomize;

use std::{fs, path::Path};

use kube_handover_lab::{Binary, Namespace, binary, command, commands::*, inject::*};
use serde_json::{Value, json};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
const WEB: &str = include_str!("../../manifests/web.yaml");
/// The entry point has a dollar, which nothing on the way may take for its own.
const WEB_FLAGS: &str = "--service=web --crash-takeover -- /start-nginx $HOME";

fn write(folder: &Path, name: &str, text: &str) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}
