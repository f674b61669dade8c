//! `check`: which permissions a candidate lacks, and the Role that grants them.

mod fence;
mod reach;
mod service;

use std::process::ExitCode;

use anyhow::{Context, bail};
use kube_handover::{
    Reason,
    internals::{Leases, RequestError},
};
use kube_handover_proto::Record;
use serde_json::{Value, json};

pub use self::service::name as service_name;
use crate::{cluster, text};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The Lease; it need not exist yet
    #[arg(value_parser = crate::lease_name::parse)]
    name: String,
    /// Ask only for what `release-after` needs
    #[arg(long)]
    release_after: bool,
    /// Ask also for what `run --service` needs
    #[arg(long, value_name = "NAME", value_parser = service_name, conflicts_with = "release_after")]
    service: Option<String>,
    /// Ask for what shards need. It is implied where the Lease is divided
    #[arg(long, conflicts_with_all = ["release_after", "service"])]
    shards: bool,
}

pub const RBAC: &str = "rbac.authorization.k8s.io";

const EXAMPLES: &str = "\
Examples:
  kube-handover check worker
  kube-handover check consumer --shards
  kube-handover check worker -n shop --as system:serviceaccount:shop:elector";

struct RbacPermission {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    needed: bool,
    purpose: &'static str,
}

const fn on_leases(verb: &'static str, purpose: &'static str) -> RbacPermission {
    RbacPermission { verb, group: "coordination.k8s.io", resource: "leases", needed: true, purpose }
}

const PERMISSIONS: [RbacPermission; 5] = [
    on_leases("get", "to read the Lease"),
    on_leases("watch", "to see a release at once"),
    on_leases("update", "to acquire, renew and release"),
    on_leases("create", "to make the Lease where it is absent"),
    RbacPermission {
        verb: "create",
        group: "",
        resource: "events",
        needed: false,
        purpose: "to announce leaders",
    },
];

const TO_RELEASE: [RbacPermission; 2] =
    [on_leases("get", "to read the Lease"), on_leases("update", "to release for the program")];

/// Which wrapper the rights are for. The library needs what `run` does.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Run,
    ReleaseAfter,
}

/// The Leases that the rights are on.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    Named(&'a str),
    /// Shards need all of the namespace: one watch follows them, and another layout's may have to be released.
    All,
}

impl Mode {
    fn permissions(self, reach: Reach) -> Vec<Narrowed> {
        let all: &[RbacPermission] = match self {
            Self::Run => &PERMISSIONS,
            Self::ReleaseAfter => &TO_RELEASE,
        };
        let names = |permission: &RbacPermission| match reach {
            // RBAC cannot narrow a create to a name.
            Reach::Named(lease) if permission.verb != "create" => vec![lease.to_owned()],
            _ => Vec::new(),
        };
        all.iter().map(|permission| (permission, names(permission))).collect()
    }

    /// The Role's name. Each mode has its own, since applying a Role replaces its rules.
    fn role(self, lease: &str) -> String {
        match self {
            Self::Run => format!("{lease}-elector"),
            Self::ReleaseAfter => format!("{lease}-releaser"),
        }
    }
}

/// A permission, with the names of the objects that it is narrowed to.
type Narrowed = (&'static RbacPermission, Vec<String>);

/// The rules of a Role that passes the check.
pub fn rules(reach: Reach, mode: Mode, service: Option<&str>) -> Value {
    let all = [mode.permissions(reach), service.map(service::permissions).unwrap_or_default()].concat();
    let rule = |same: &[Narrowed]| {
        let ((first, names), verbs) = (&same[0], Vec::from_iter(same.iter().map(|(it, _)| it.verb)));
        let mut rule = json!({ "apiGroups": [first.group], "resources": [first.resource], "verbs": verbs });
        if !names.is_empty() {
            rule["resourceNames"] = json!(names);
        }
        rule
    };
    all.chunk_by(|a, b| (a.0.resource, &a.1) == (b.0.resource, &b.1)).map(rule).collect()
}

async fn may(leases: &Leases, permission: &RbacPermission, name: Option<&str>) -> anyhow::Result<bool> {
    let RbacPermission { verb, group, resource, .. } = permission;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let asked = json!({
        "namespace": leases.namespace(), "verb": verb, "group": group,
        "resource": resource, "subresource": subresource, "name": name,
    });
    let review = json!({ "spec": { "resourceAttributes": asked } });
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let answer = leases.post(path, &review).await?;
    answer["status"]["allowed"].as_bool().context("the cluster's answer is not an access review")
}

/// Prints whether each permission is granted, and returns those that are needed and missing.
async fn review(leases: &Leases, permissions: &[Narrowed]) -> anyhow::Result<Vec<&'static RbacPermission>> {
    let (mut rows, mut missing) = (Vec::new(), Vec::new());
    for (permission, names) in permissions {
        let mut is_granted = may(leases, permission, names.first().map(String::as_str)).await?;
        for name in names.iter().skip(1) {
            is_granted &= may(leases, permission, Some(name)).await?;
        }
        let state = match is_granted {
            true => "granted",
            false if permission.needed => {
                missing.push(*permission);
                "MISSING"
            }
            false => "optional, not granted",
        };
        // As comments, so that all of the output can go to `kubectl apply`.
        let RbacPermission { verb, resource, purpose, .. } = permission;
        rows.push([format!("# {verb} {resource}"), state.into(), purpose.to_string()]);
    }
    text::print_table(rows).map(|()| missing)
}

/// Prints a Role with all of the permissions, since applying one replaces its rules. Returns what to do with it.
fn print_role(
    role: &str,
    namespace: &str,
    permissions: &[Narrowed],
    user: Option<&str>,
) -> anyhow::Result<&'static str> {
    let rules =
        String::from_iter(permissions.iter().map(|(RbacPermission { verb, group, resource, .. }, names)| {
            let names = if names.is_empty() { String::new() } else { format!(" resourceNames: {names:?},") };
            format!("\n  - {{ apiGroups: [{group:?}], resources: [{resource}],{names} verbs: [{verb}] }}")
        }));
    text::print(&format!("{}\nrules:{rules}", head("Role", role, namespace)))?;
    let Some(user) = user.filter(|user| !user.is_empty()) else {
        return Ok("apply the Role above, and bind it to the candidate's account");
    };
    text::print(&binding(role, namespace, user))?;
    Ok("apply the Role and the RoleBinding above")
}

pub async fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    let asker = cluster.as_oneself().leases(Some(&args.name))?;
    let impersonated = cluster.config()?.auth_info.impersonate.is_some_and(|user| !user.is_empty());
    let leases = cluster.leases(Some(&args.name))?;
    leases.check_namespace().await?;
    let missing_for_service = match &args.service {
        Some(name) => service::check(&leases, name, cluster.as_user.as_deref()).await?,
        None => None,
    };

    let mode = if args.release_after { Mode::ReleaseAfter } else { Mode::Run };
    let has_shards = args.shards || (mode == Mode::Run && is_divided(&asker, &args.name).await?);
    if has_shards {
        text::print("# with shards, these are needed on all Leases of the namespace")?;
    }
    let permissions = mode.permissions(if has_shards { Reach::All } else { Reach::Named(&args.name) });
    let missing = review(&leases, &permissions).await?;
    if !missing.is_empty() {
        let remedy =
            print_role(&mode.role(&args.name), leases.namespace(), &permissions, cluster.as_user.as_deref())?;
        let verbs = Vec::from_iter(missing.iter().map(|permission| permission.verb));
        bail!("missing on leases: {}; {remedy}", verbs.join(", "));
    }
    if let Some(missing) = missing_for_service {
        bail!(missing);
    }
    if let Some(service) = &args.service {
        reach::check(&leases, &asker, service).await?;
    }
    fence::check(&leases, &asker, &args.name, impersonated).await?;
    Ok(ExitCode::SUCCESS)
}

async fn is_divided(leases: &Leases, name: &str) -> Result<bool, RequestError> {
    match leases.get(name).await {
        // The review names that right.
        Err(error) if error.reason == Reason::Forbidden => Ok(false),
        seen => Ok(seen?.record().and_then(Record::division).is_some()),
    }
}

fn head(kind: &str, name: &str, namespace: &str) -> String {
    format!(
        "apiVersion: {RBAC}/v1\nkind: {kind}\nmetadata: {{ name: {}, namespace: {namespace:?} }}",
        quoted(name)
    )
}

fn binding(role: &str, namespace: &str, user: &str) -> String {
    let subject = match user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':')) {
        Some((home, account)) => {
            format!("ServiceAccount, name: {}, namespace: {}", quoted(account), quoted(home))
        }
        None => format!("User, apiGroup: {RBAC}, name: {}", quoted(user)),
    };
    // Each user gets a binding of its own, so that applying it takes nothing from another.
    let name = format!("{role}:{}", user.replace(['/', '%'], "-"));
    format!(
        "---\n{}\nroleRef: {{ apiGroup: {RBAC}, kind: Role, name: {role:?} }}\nsubjects:\n  - {{ kind: {subject} }}",
        head("RoleBinding", &name, namespace)
    )
}

/// A JSON string is YAML too.
fn quoted(text: &str) -> String {
    text::escape(&json!(text).to_string())
}
