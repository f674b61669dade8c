//! Which pod this process runs in. Its host name does not tell: that can be the node's, a full domain, or any other.

use std::{env, fs};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kube::Config;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;

const MOUNTED_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const MOUNTED_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Deserialize)]
struct Claims {
    namespace: Option<String>,
    pod: Named,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// `$POD_NAME`, else what a token says.
pub(crate) fn own_name(config: Option<&Config>) -> Option<String> {
    variable("POD_NAME").or_else(|| name_in_token(config))
}

/// The pod that the credentials are bound to, or else the token that Kubernetes mounts.
pub fn name_in_token(config: Option<&Config>) -> Option<String> {
    Some(config.and_then(of_credentials).or_else(|| of_file(MOUNTED_TOKEN))?.pod.name)
}

/// The credentials come first, since people also set `$POD_NAMESPACE` to say where the Lease is.
pub(crate) fn own_namespace(config: &Config) -> Option<String> {
    let mounted = || Some(fs::read_to_string(MOUNTED_NAMESPACE).ok()?.trim().to_owned());
    let claimed = of_credentials(config).and_then(|claims| claims.namespace);
    claimed.or_else(|| variable("POD_NAMESPACE")).or_else(mounted)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn of_credentials(Config { auth_info: user, .. }: &Config) -> Option<Claims> {
    let inline = user.token.as_ref().and_then(|token| of_token(token.expose_secret()));
    inline.or_else(|| of_file(user.token_file.as_deref()?))
}

fn of_file(path: &str) -> Option<Claims> {
    of_token(&fs::read_to_string(path).ok()?)
}

fn of_token(token: &str) -> Option<Claims> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Claims::deserialize(&serde_json::from_slice::<Value>(&payload).ok()?["kubernetes.io"]).ok()
}
