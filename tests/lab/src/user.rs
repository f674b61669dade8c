//! Service accounts with chosen rights.

use std::{fs, path::PathBuf};

use k8s_openapi::api::{
    authorization::v1::SubjectAccessReview,
    core::v1::ServiceAccount,
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{Access, Namespace, eventually, namespace::create, random_name};

/// The verbs that a candidate needs on Leases.
pub const CANDIDATE_VERBS: &[&str] = &["get", "create", "update", "watch"];

const ALL_VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];
const LEASE_GROUP: &str = "coordination.k8s.io";

/// A service account in a [`Namespace`]. Each change of its rights returns once the API server enforces it.
pub struct User {
    name: String,
    namespace: Namespace,
    access: Access,
}

impl User {
    pub(crate) async fn create(namespace: Namespace, verbs: &[&str]) -> Self {
        let name = random_name("user");
        let accounts = Api::<ServiceAccount>::default_namespaced(namespace.client());
        create(&accounts, json!({ "metadata": { "name": name } })).await;
        let access = namespace.admin().with_token_file(&namespace.directory().join(&name));
        let user = Self { name, namespace, access };
        user.rotate_token().await;
        user.set_verbs(verbs).await;
        user
    }

    /// The service account's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Access as this user, through its [token file](Self::token_file).
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// The file that holds the current token.
    pub fn token_file(&self) -> PathBuf {
        self.namespace.directory().join(&self.name)
    }

    /// Replaces the token file atomically with a new token, and returns that. The old one stays valid:
    /// refuse it with [`Requests::token`](crate::Requests::token).
    pub async fn rotate_token(&self) -> String {
        let token = self.issue_token(json!({})).await;
        let staged = self.token_file().with_extension("new");
        fs::write(&staged, &token).expect("write the token");
        fs::rename(&staged, self.token_file()).expect("replace the token file");
        token
    }

    /// A token for this TokenRequest spec, such as `{"boundObjectRef": {"kind": "Pod", ...}}`.
    pub async fn issue_token(&self, spec: Value) -> String {
        let path =
            format!("/api/v1/namespaces/{}/serviceaccounts/{}/token", self.namespace.name(), self.name);
        let body = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec });
        let request = http::Request::post(path).body(body.to_string().into_bytes()).expect("a valid request");
        let answer: Value = self.namespace.client().request(request).await.expect("request a token");
        answer["status"]["token"].as_str().expect("a token").to_owned()
    }

    /// Replaces this user's verbs on Leases.
    pub async fn set_verbs(&self, verbs: &[&str]) {
        self.set_rights(LEASE_GROUP, "leases", verbs).await;
    }

    /// Replaces this user's verbs on one resource in the namespace. The core group is `""`.
    pub async fn set_rights(&self, group: &str, resource: &str, verbs: &[&str]) {
        let name = format!("{}-{}.{group}x", self.name, resource.replace('/', "-"));
        let rule = json!({ "apiGroups": [group], "resources": [resource], "verbs": verbs });
        let rules = if verbs.is_empty() { vec![] } else { vec![rule] };
        let object = |kind: &str, mut fields: Value| {
            fields["apiVersion"] = json!("rbac.authorization.k8s.io/v1");
            fields["kind"] = json!(kind);
            fields["metadata"]["name"] = json!(name);
            Patch::Apply(fields)
        };
        let role = object("Role", json!({ "rules": rules }));
        let binding = json!({
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name },
            "subjects": [{ "kind": "ServiceAccount", "name": self.name, "namespace": self.namespace.name() }],
        });
        let apply = PatchParams::apply("lab").force();
        let roles = Api::<Role>::default_namespaced(self.namespace.client());
        roles.patch(&name, &apply, &role).await.expect("apply the Role");
        let bindings = Api::<RoleBinding>::default_namespaced(self.namespace.client());
        bindings.patch(&name, &apply, &object("RoleBinding", binding)).await.expect("apply the RoleBinding");

        // The authorizer reads Roles from a cache.
        for verb in ALL_VERBS {
            let wanted = verbs.contains(&verb) || verbs.contains(&"*");
            eventually("the Role takes effect", async || {
                (self.may(group, resource, verb).await == wanted).then_some(())
            })
            .await;
        }
    }

    async fn may(&self, group: &str, resource: &str, verb: &str) -> bool {
        let namespace = self.namespace.name();
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let spec = json!({
            "user": format!("system:serviceaccount:{namespace}:{}", self.name),
            "resourceAttributes": {
                "namespace": namespace, "group": group, "resource": resource, "subresource": subresource, "verb": verb,
            },
        });
        let reviews = Api::<SubjectAccessReview>::all(self.namespace.client());
        let review = create(&reviews, json!({ "metadata": {}, "spec": spec })).await;
        review.status.is_some_and(|status| status.allowed)
    }
}
