//! `inject`: puts the wrapper into a workload's manifest, or takes it out. It needs no cluster.

mod args;
mod capabilities;
mod election;
mod environment;
mod expansion;
mod grace;
mod helpers;
mod json;
mod manifest;
mod patch;
mod pod;
mod probes;
mod remove;
mod role;
mod service;
mod suitability;
mod workload;
mod wrap;
mod wrapper;

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use serde_json::Value;

pub use self::args::Args;
use self::{
    args::{InjectionPlan, Printout},
    manifest::{Change, Manifest},
    workload::Workload,
};
use crate::{cluster, text, yaml};

const LARGEST_INPUT: u64 = 32 << 20;

pub fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    let plan = args.plan(cluster.namespace.as_deref().filter(|name| !name.is_empty()))?;
    let manifest = Manifest::parse(&read(&args)?).context("cannot read the manifests")?;
    let workload = Workload::choose(&manifest, &args)?;
    let output = match plan {
        Some(plan) => {
            inject(manifest, &workload, &plan).with_context(|| format!("cannot inject into {workload}"))?
        }
        None => remove::from(manifest, &workload)
            .with_context(|| format!("cannot take the wrapper out of {workload}"))?,
    };
    text::print(output.strip_suffix('\n').unwrap_or(&output))?;
    Ok(ExitCode::SUCCESS)
}

fn inject(mut manifest: Manifest, workload: &Workload, plan: &InjectionPlan) -> anyhow::Result<String> {
    let (changes, wrapper) = wrap::workload(&manifest, workload, plan)?;
    let rights = role::objects(workload, &wrapper, plan)?;
    let metadata = &rights[0]["metadata"];
    if let Some(kind) = role::foreign(&manifest, metadata) {
        bail!(
            "the input has a {kind} {} that is not the wrapper's, and would be overwritten; rename it",
            metadata["name"]
        );
    }
    let documents = |objects: &[Value]| Vec::from_iter(objects.iter().map(yaml::block)).join("\n---\n");
    match plan.args.output {
        Printout::Patch => Ok(documents(&Vec::from_iter(changes.iter().map(patch::of)))),
        Printout::Rights => Ok(documents(&rights)),
        Printout::Manifests => {
            changes.iter().try_for_each(|Change { place, new, .. }| manifest.replace(*place, new))?;
            // Each object goes right behind the workload, so the last is put in first.
            rights.iter().rev().try_for_each(|object| manifest.put(workload.place, object))?;
            Ok(manifest.to_string())
        }
    }
}

fn read(args: &Args) -> anyhow::Result<String> {
    let source: Box<dyn Read> = if args.filename.as_os_str() == "-" {
        ensure!(!io::stdin().is_terminal(), "pipe the manifests in, or pass -f FILE");
        Box::new(io::stdin())
    } else {
        Box::new(File::open(&args.filename).with_context(|| format!("cannot open {:?}", args.filename))?)
    };
    let mut bytes = Vec::new();
    source.take(LARGEST_INPUT + 1).read_to_end(&mut bytes).context("cannot read the manifests")?;
    ensure!(
        bytes.len() as u64 <= LARGEST_INPUT,
        "the input has more than {} MiB; pass only the workload and what it uses",
        LARGEST_INPUT >> 20
    );
    // PowerShell's `>` writes UTF-16.
    let decoded =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&*bytes);
    io::read_to_string(decoded).context("cannot read the manifests")
}
