//! `inject`: puts the wrapper into a workload's manifest. It needs no cluster.

mod grace;
mod manifest;
mod pod;
mod probes;
mod role;
mod suitability;
mod wrapper;
mod yaml;

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    num::NonZeroU16,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, ensure};
use clap::builder::NonEmptyStringValueParser;
use kube_handover::internals::LeaseName;
use serde_json::Value;

use self::manifest::{Manifest, Place};
use crate::{check::Mode, cluster, text};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The Lease. With --release-after, the one that the program elects on
    #[arg(long, value_name = "NAME", value_parser = crate::lease_name::parse)]
    lease: String,
    /// The image of kube-handover, from which an init container copies the binary
    #[arg(long, value_parser = image)]
    image: String,
    /// The program elects by itself: wrap it in `release-after`, and not in `run`
    #[arg(long)]
    release_after: bool,
    /// The manifests, as YAML or JSON
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    filename: PathBuf,
    /// Which workload, if there are several
    #[arg(long, value_name = "[KIND/]NAME")]
    workload: Option<String>,
    /// Which container, if there are several
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Point the container's probes at `run`, on this free port, so that standbys pass them
    #[arg(long, value_name = "PORT", conflicts_with = "release_after")]
    replace_probes: Option<NonZeroU16>,
    /// The program's holder identity, if it is not the host name, as in '$(POD_NAME)-*'
    #[arg(long, value_name = "PATTERN", requires = "release_after", value_parser = holder)]
    holder: Option<String>,
    /// The STOPSIGNAL of the program's image, such as QUIT
    #[arg(long, value_name = "SIG", value_parser = stop_signal)]
    stop_signal: Option<String>,
    /// The entry point of the program's image, if the container has no `command`
    #[arg(last = true, value_name = "ENTRYPOINT", value_parser = NonEmptyStringValueParser::new())]
    entry_point: Vec<String>,
}

const EXAMPLES: &str = "\
Examples:
  kubectl get deploy operator -o yaml | kube-handover inject --lease 4f2a91.example.com --image kube-handover:0.1.0 --release-after | kubectl apply -f -
  kube-handover inject -f worker.yaml --lease worker --image kube-handover:0.1.0 --replace-probes 8089 -- /worker";

impl Args {
    fn mode(&self) -> Mode {
        if self.release_after { Mode::ReleaseAfter } else { Mode::Run }
    }
}

pub fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    let namespace = cluster.namespace.as_deref().filter(|name| !name.is_empty());
    LeaseName::new(namespace.unwrap_or("default"), &args.lease)?;
    let mut manifest = Manifest::parse(&read(&args)?).context("cannot read the manifests")?;
    let (place, workload) = manifest.workload(args.workload.as_deref(), args.container.as_deref())?;
    let title = manifest::title(&workload);
    inject(&mut manifest, &place, workload, &args, namespace)
        .with_context(|| format!("cannot inject into {title}"))?;
    let output = manifest.to_string();
    text::print(output.strip_suffix('\n').unwrap_or(&output))?;
    Ok(ExitCode::SUCCESS)
}

fn inject(
    manifest: &mut Manifest,
    place: &Place,
    workload: Value,
    args: &Args,
    namespace: Option<&str>,
) -> anyhow::Result<()> {
    let mut workload = without_server_fields(workload);
    let wrapper = pod::wrap(&mut workload, manifest, args, namespace)?;
    let rights = role::objects(&workload, args, wrapper.flag("namespace"))?;
    manifest.replace(place, &workload)?;
    // Each goes right behind the workload.
    rights.iter().rev().try_for_each(|object| manifest.put(place, object))
}

fn read(args: &Args) -> anyhow::Result<String> {
    let source: Box<dyn Read> = if args.filename.as_os_str() == "-" {
        ensure!(!io::stdin().is_terminal(), "pipe the manifests in, or pass -f FILE");
        Box::new(io::stdin())
    } else {
        Box::new(File::open(&args.filename).with_context(|| format!("cannot open {:?}", args.filename))?)
    };
    // PowerShell's `>` writes UTF-16.
    let decoded =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    io::read_to_string(decoded).context("cannot read the manifests")
}

/// With these, `kubectl apply` fails if the workload's status has moved meanwhile. It would also record them as
/// applied, and try to remove them when the original manifest is applied again.
fn without_server_fields(mut workload: Value) -> Value {
    let metadata = workload["metadata"].as_object_mut();
    if let Some(metadata) = metadata.filter(|it| it.contains_key("uid") || it.contains_key("resourceVersion"))
    {
        for field in
            ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"]
        {
            metadata.remove(field);
        }
        workload.as_object_mut().map(|fields| fields.remove("status"));
    }
    workload
}

fn image(text: &str) -> anyhow::Result<String> {
    ensure!(!text.is_empty() && text.chars().all(|c| c.is_ascii_graphic()), "it is not an image's name");
    Ok(text.into())
}

/// What the wrapper would refuse is better refused here than in a new pod.
fn holder(text: &str) -> anyhow::Result<String> {
    let is_separator = |c: char| c.is_ascii_punctuation() && c != '*';
    ensure!(
        text.strip_prefix("$(POD_NAME)")
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(is_separator)),
        "it must begin with $(POD_NAME) and a separator, as '$(POD_NAME)-*' does; quote it for the shell"
    );
    Ok(text.into())
}

/// By name, since the numbers are the node's and not this machine's.
fn stop_signal(text: &str) -> anyhow::Result<String> {
    const NAMES: [&str; 9] = ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "WINCH", "PWR"];
    let text = text.to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let is_known = NAMES.contains(&name) || (0..=30).any(|n| name == format!("RTMIN+{n}"));
    ensure!(is_known, "a stop signal is one of {} and RTMIN+n", NAMES.join(", "));
    Ok(name.into())
}

/// The items of a list that may be absent.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Text that is there. To Kubernetes an empty string is none.
fn given(text: &Value) -> Option<&str> {
    text.as_str().filter(|text| !text.is_empty())
}

fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    items(list).iter().find(|item| item["name"] == name)
}

/// Whether the container sets the variable. A chart renders one that is not set as empty.
fn sets(container: &Value, variable: &str) -> bool {
    named(&container["env"], variable)
        .is_some_and(|it| given(&it["value"]).is_some() || !it["valueFrom"].is_null())
}

/// A container's command line, as far as its manifest has it.
fn words(container: &Value) -> impl Iterator<Item = &str> {
    items(&container["command"]).iter().chain(items(&container["args"])).filter_map(Value::as_str)
}
