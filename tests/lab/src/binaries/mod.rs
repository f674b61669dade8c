//! Finding, or fetching, the Kubernetes programs, Prometheus, kustomize and Helm.

mod debian;
mod releases;

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Mutex,
};

use releases::Releases;

use crate::lock;

const MIRROR: &str = "KUBE_HANDOVER_TEST_MIRROR";
const CONDA_PACKAGES: [&str; 3] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd"];

/// A program that [`binary`] can find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binary {
    /// etcd.
    Etcd,
    /// kube-apiserver.
    ApiServer,
    /// kubectl.
    Kubectl,
    /// kube-scheduler.
    Scheduler,
    /// kube-controller-manager.
    ControllerManager,
    /// The Prometheus server.
    Prometheus,
    /// promtool.
    Promtool,
    /// kustomize.
    Kustomize,
    /// Helm 3. On `PATH` it has to be called `helm3`.
    Helm3,
    /// Helm 4. On `PATH` it has to be called `helm4`.
    Helm4,
}

impl Binary {
    const IN_ENVTEST: [Self; 3] = [Self::Etcd, Self::ApiServer, Self::Kubectl];
    const OF_PROMETHEUS: [Self; 2] = [Self::Prometheus, Self::Promtool];

    fn file_name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::Kubectl => "kubectl",
            Self::Scheduler => "kube-scheduler",
            Self::ControllerManager => "kube-controller-manager",
            Self::Prometheus => "prometheus",
            Self::Promtool => "promtool",
            Self::Kustomize => "kustomize",
            Self::Helm3 => "helm3",
            Self::Helm4 => "helm4",
        }
    }

    /// For one that comes only from conda-forge: its package, and its name in there.
    fn own_package(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Kustomize => Some(("kustomize=5.8.1", "kustomize")),
            Self::Helm3 => Some(("kubernetes-helm=3.19.0", "helm")),
            Self::Helm4 => Some(("kubernetes-helm=4.2.0", "helm")),
            _ => None,
        }
    }
}

/// The path of a program: from `KUBEBUILDER_ASSETS`, else `PATH`, else conda-forge through micromamba or
/// conda, else its published release. Prometheus is fetched with apt instead. Downloads go into the user's
/// cache. Panics, saying how to get the program, if it cannot be had.
pub fn binary(binary: Binary) -> PathBuf {
    static FOUND: Mutex<BTreeMap<Binary, Result<PathBuf, String>>> = Mutex::new(BTreeMap::new());
    // The clients that came with the API server match its version, which one on PATH need not.
    if matches!(binary, Binary::Kubectl | Binary::Scheduler | Binary::ControllerManager) {
        let sibling = self::binary(Binary::ApiServer).with_file_name(binary.file_name());
        if sibling.is_file() {
            return sibling;
        }
    }
    let found =
        lock(&FOUND).entry(binary).or_insert_with(|| Sources::from_environment().find(binary)).clone();
    found.unwrap_or_else(|error| panic!("{error}"))
}

struct Sources {
    /// `KUBEBUILDER_ASSETS`, then `PATH`.
    directories: Vec<PathBuf>,
    cache: PathBuf,
    releases: Releases,
}

impl Sources {
    fn from_environment() -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let path = env::var_os("PATH").unwrap_or_default();
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        Self {
            directories: variable("KUBEBUILDER_ASSETS").into_iter().chain(env::split_paths(&path)).collect(),
            cache: cache.unwrap_or_else(env::temp_dir),
            releases: Releases { mirror: env::var(MIRROR).ok().filter(|url| !url.is_empty()) },
        }
    }

    fn find(&self, binary: Binary) -> Result<PathBuf, String> {
        let name = binary.file_name();
        if let Some(path) = first_in(&self.directories, name) {
            return Ok(path);
        }
        // Another test binary may be halfway through the same download. A read-only cache needs no lock.
        let _ = fs::create_dir_all(&self.cache);
        let _lock = File::create(self.cache.join("k8s-1.34.lock")).inspect(|file| drop(file.lock()));

        if Binary::OF_PROMETHEUS.contains(&binary) {
            return debian::prometheus(name, &self.cache.join("kube-handover/prometheus")).map_err(|error| {
                format!("The tests need {name}, and it is not on PATH. Install Prometheus 2.42 or later.\napt: {error}")
            });
        }
        if let Some((package, program)) = binary.own_package() {
            let prefix = self.cache.join("kube-handover").join(package.replace('=', "-"));
            let path = prefix.join("bin").join(program);
            if !path.is_file() {
                self.install_with_conda(&prefix, &[package]).map_err(|error| {
                    format!("The tests need {package}, and there is no {name} on PATH.\nconda-forge: {error}")
                })?;
            }
            return Ok(path);
        }
        let conda = self.cache.join("k8s-1.34");
        let released = self.cache.join("k8s-1.34-releases");
        let cached = || first_in(&[conda.join("bin"), released.clone()], name);
        let mut failures = Vec::new();
        if cached().is_none() {
            failures.extend(
                self.install_with_conda(&conda, &CONDA_PACKAGES)
                    .err()
                    .map(|error| format!("conda-forge: {error}")),
            );
        }
        if cached().is_none() {
            let installed = self.releases.install(binary, &released);
            failures.extend(installed.err().map(|error| format!("its release: {error}")));
        }
        cached().ok_or_else(|| {
            format!(
                "The tests need {name}, and it is neither in KUBEBUILDER_ASSETS nor on PATH.\n{}\n\
                 Set KUBEBUILDER_ASSETS to a directory that holds it, or {MIRROR} to a mirror of the releases, \
                 or install micromamba and run:\n  \
                 micromamba create -p {} -c conda-forge {}",
                failures.join("\n"),
                conda.display(),
                CONDA_PACKAGES.join(" "),
            )
        })
    }

    fn install_with_conda(&self, prefix: &Path, packages: &[&str]) -> Result<(), String> {
        let tool = ["micromamba", "conda"].iter().find_map(|name| first_in(&self.directories, name));
        let mut create = Command::new(tool.ok_or("neither micromamba nor conda is on PATH")?);
        announce(&format!("fetching {} from conda-forge into {prefix:?}", packages.join(", ")));
        create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
        run(create.arg("--prefix").arg(prefix).args(packages)).map(drop)
    }
}

fn first_in(directories: &[PathBuf], name: &str) -> Option<PathBuf> {
    let found = directories.iter().map(|directory| directory.join(name)).find(|path| path.is_file())?;
    std::path::absolute(found).ok()
}

/// The test harness holds back what `eprintln!` prints, and not this.
fn announce(text: &str) {
    let _ = io::stderr().write_all(format!("kube-handover-lab: {text}\n").as_bytes());
}

/// Runs a tool to its end, and returns its stdout.
fn run(command: &mut Command) -> Result<Vec<u8>, String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().map_err(|error| format!("{program}: {error}"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(format!("{program} failed ({}): {}", output.status, String::from_utf8_lossy(&output.stderr).trim()))
}

#[cfg(test)]
mod tests;
