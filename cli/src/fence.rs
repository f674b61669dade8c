//! `fence`: the admission policy by which the API server refuses a deposed leader's writes.

use std::process::ExitCode;

use anyhow::ensure;
use kube_handover::internals::{FENCE_SAYS, LeaseName, is_domain};
use kube_handover_proto::route::{MANAGED_BY, MANAGER};

use crate::{cluster, text};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The Lease; it need not exist yet
    #[arg(required_unless_present = "anchor", value_parser = crate::lease_name::parse)]
    name: Option<String>,
    /// The candidates' service account, as NAMESPACE:ACCOUNT if it is not in the Lease's namespace
    #[arg(long, value_name = "ACCOUNT", required_unless_present = "anchor")]
    service_account: Option<String>,
    /// Refuse the writes, and do not only warn and audit
    #[arg(long)]
    enforce: bool,
    /// Let standbys write this, such as configmaps, endpointslices.discovery.k8s.io or pods/status. Repeatable
    #[arg(long, value_name = "RESOURCE", value_parser = exception)]
    except: Vec<String>,
    /// Print instead what a cluster needs once, before its first fence, and has to keep
    #[arg(long)]
    anchor: bool,
}

const EXAMPLES: &str = "\
Examples:
  kube-handover fence --anchor | kubectl apply -f -
  kube-handover fence worker --service-account elector | kubectl apply -f -
  kube-handover fence worker --service-account elector --enforce --except configmaps | kubectl apply -f -";

const ANCHOR: &str = "\
# Never delete these. They match no request. When the last binding with a Lease for its parameter goes, the API
# server stops updating its copy of all Leases until it restarts, and a later fence would admit the wrong pod.";
const ANCHOR_RULES: &str = r#"
  matchConstraints:
    resourceRules:
      - { apiGroups: [kube-handover.invalid], apiVersions: [v1], resources: [nothing], operations: [CREATE] }
  validations:
    - expression: "true""#;
const ANCHOR_FIRST: &str = "apply `kube-handover fence --anchor` first, if this cluster does not have it yet";

pub fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    let (false, Some(name), Some(account)) = (args.anchor, &args.name, &args.service_account) else {
        let nothing = LeaseName::new("kube-system", "kube-handover-anchor")?;
        text::print(&format!("{ANCHOR}\n{}", objects(nothing.name(), &nothing, ANCHOR_RULES, "Audit")))?;
        return Ok(ExitCode::SUCCESS);
    };
    let namespace = match cluster.namespace.clone().filter(|name| !name.is_empty()) {
        Some(namespace) => namespace,
        None => cluster.config()?.default_namespace,
    };
    // Valid names have no character that means anything in a string of YAML or CEL.
    let lease = LeaseName::new(&namespace, name)?;
    let (home, account) = account.split_once(':').unwrap_or((&namespace, account));
    // Named after the account, so that applying it can replace no other account's fence.
    let policy = format!("kube-handover-fence.{home}.{account}");
    ensure!(
        is_domain(&policy) && !home.contains('.'),
        "the service account {account:?} in {home:?} is not valid: it must be ACCOUNT or NAMESPACE:ACCOUNT, in \
         lowercase letters, digits, '-' and '.', and the two may have 232 characters together"
    );
    let rules = rules(&lease, home, account, &args.except.concat());
    let actions = if args.enforce { "Deny, Audit" } else { "Warn, Audit" };
    text::print(&format!("# To install, {ANCHOR_FIRST}.\n{}", objects(&policy, &lease, &rules, actions)))?;
    tracing::info!(reason = "anchor_needed", "{ANCHOR_FIRST}");
    Ok(ExitCode::SUCCESS)
}

/// The API server looks for the Lease before it asks whose request this is. So with `Fail` and `Deny`, a missing
/// Lease would stop every write in the cluster.
fn objects(name: &str, lease: &LeaseName, rules: &str, actions: &str) -> String {
    let (namespace, lease) = (lease.namespace(), lease.name());
    format!(
        r#"apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ name: "{name}" }}
spec:
  failurePolicy: Ignore
  paramKind: {{ apiVersion: coordination.k8s.io/v1, kind: Lease }}{rules}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ name: "{name}" }}
spec:
  policyName: "{name}"
  validationActions: [{actions}]
  paramRef: {{ name: "{lease}", namespace: "{namespace}", parameterNotFoundAction: Allow }}"#
    )
}

/// Standbys have to write Leases. A dry run of that is judged, so that any candidate has a way to ask.
/// They also have to empty the slice of `run --service` when nobody leads.
fn rules(lease: &LeaseName, home: &str, account: &str, exceptions: &str) -> String {
    format!(
        r#"
  matchConstraints:
    resourceRules:
      - {{ apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: ["*"] }}
    excludeResourceRules:
      - {{ apiGroups: ["", events.k8s.io], apiVersions: ["*"], resources: [events], operations: ["*"] }}{exceptions}
  matchConditions:
    - name: this-account
      expression: request.userInfo.username == 'system:serviceaccount:{home}:{account}'
    - name: not-the-election
      expression: request.dryRun || request.resource.group != 'coordination.k8s.io' || request.resource.resource != 'leases'
  variables:
    - name: pod
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'][?0].orValue('')
    - name: holder
      expression: params.spec.?holderIdentity.orValue('')
    - name: empties_our_slice
      expression: >-
        request.resource.group == 'discovery.k8s.io' && request.operation == 'UPDATE' &&
        oldObject.metadata.?labels[?'{MANAGED_BY}'].orValue('') == '{MANAGER}' &&
        (!has(object.endpoints) || object.endpoints == null || size(object.endpoints) == 0)
  validations:
    - expression: variables.pod != '' && (variables.holder + '_').startsWith(variables.pod + '_') || variables.empties_our_slice
      reason: Forbidden
      message: "{FENCE_SAYS} this pod does not hold the Lease {lease}"
      messageExpression: >-
        '{FENCE_SAYS} the pod [{home}/' + variables.pod + '] does not hold the Lease {lease}, whose holder is [' +
        variables.holder + ']. If it is the leader, see kube-handover check'"#
    )
}

/// `RESOURCE[.GROUP][/SUBRESOURCE]`, as a line of `excludeResourceRules`.
fn exception(text: &str) -> anyhow::Result<String> {
    let (qualified, subresource) = text.split_at(text.find('/').unwrap_or(text.len()));
    let (resource, group) = qualified.split_once('.').unwrap_or((qualified, "*"));
    ensure!(
        text.splitn(2, '/').all(is_domain),
        "it must be a resource's plural in lowercase, as RESOURCE, RESOURCE.GROUP, or either with /SUBRESOURCE"
    );
    ensure!(
        resource != "leases" || !["*", "coordination.k8s.io"].contains(&group),
        "standbys may always write Leases"
    );
    Ok(format!(
        r#"
      - {{ apiGroups: ["{group}"], apiVersions: ["*"], resources: ["{resource}{subresource}"], operations: ["*"] }}"#
    ))
}
