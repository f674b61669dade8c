//! Reading one kubeconfig file as leniently as kubectl does.
//!
//! To Go, null is a field's empty value wherever it stands, and an empty string is an absent field. Only the entries
//! that are used have to make sense. The fields have types here, so that `12e4567` stays the text that it is.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail};
use kube::config::{self, AuthInfo, AuthProviderConfig, ExecConfig, ExecInteractiveMode, NamedExtension};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, options::NonFiniteFloatPolicy};

/// One file, or several. Of two entries with one name, the first counts.
#[derive(Default)]
pub struct Kubeconfig {
    pub current_context: Option<String>,
    pub contexts: Vec<(String, Context)>,
    clusters: Vec<(String, PathBuf, ClusterEntry)>,
    users: Vec<(String, PathBuf, UserEntry)>,
}

impl Kubeconfig {
    /// Adds a file's entries behind those that were read before.
    pub fn read(mut self, path: &Path) -> anyhow::Result<Self> {
        let read = || anyhow::Ok((parse(&fs::read(path)?)?, std::path::absolute(path)?));
        let (file, path) = read().with_context(|| format!("cannot read the kubeconfig {path:?}"))?;
        let folder = || path.parent().unwrap_or(&path).to_owned();
        self.current_context = self.current_context.or(file.current_context.given());
        self.contexts.extend(each(file.contexts).map(|it| (it.name.into(), it.context.unwrap_or_default())));
        self.clusters
            .extend(each(file.clusters).map(|it| (it.name.into(), folder(), it.cluster.unwrap_or_default())));
        self.users.extend(each(file.users).map(|it| (it.name.into(), folder(), it.user.unwrap_or_default())));
        Ok(self)
    }

    pub fn has_cluster(&self) -> bool {
        !self.clusters.is_empty()
    }

    pub fn cluster(&self, context: &Context) -> Option<config::Cluster> {
        let (_, folder, cluster) =
            self.clusters.iter().find(|(name, ..)| name == context.cluster.as_str())?;
        Some(cluster.clone().resolve(folder))
    }

    /// The context's user. Without one, requests are anonymous.
    pub fn user(&self, context: &Context) -> anyhow::Result<AuthInfo> {
        let found = self.users.iter().find(|(name, ..)| name == context.user.as_str());
        found.map_or_else(|| Ok(AuthInfo::default()), |(_, folder, user)| user.clone().resolve(folder))
    }
}

fn parse(bytes: &[u8]) -> anyhow::Result<File> {
    let corrected = str::from_utf8(bytes).ok().map(crate::yaml::lenient::Corrected::in_full);
    let mut bytes = corrected.as_ref().map_or(bytes, |it| it.text.as_bytes());
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // A snippet would quote credentials.
        with_snippet: false,
    };
    let first: Option<Option<File>> =
        serde_saphyr::read_with_options(&mut bytes, options).next().transpose()?;
    Ok(first.flatten().unwrap_or_default())
}

#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Text(Option<String>);

impl Text {
    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn given(self) -> Option<String> {
        self.0.filter(|text| !text.is_empty())
    }

    fn path(self, folder: &Path) -> Option<String> {
        self.given().map(|path| folder.join(path).display().to_string())
    }

    /// Base64 data, which may be wrapped over several lines.
    fn base64(self) -> Option<String> {
        self.given().map(|data| data.split_ascii_whitespace().collect())
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.0.unwrap_or_default()
    }
}

type List<T> = Option<Vec<Option<T>>>;

fn each<T: Default>(list: List<T>) -> impl Iterator<Item = T> {
    list.into_iter().flatten().map(Option::unwrap_or_default)
}

fn texts(list: List<String>) -> Option<Vec<String>> {
    list.is_some().then(|| each(list).collect())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a YAML or JSON object")]
struct File {
    current_context: Text,
    contexts: List<NamedEntry>,
    clusters: List<NamedEntry>,
    users: List<NamedEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedEntry {
    name: Text,
    context: Option<Context>,
    cluster: Option<ClusterEntry>,
    user: Option<UserEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Context {
    pub cluster: Text,
    user: Text,
    pub namespace: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct ClusterEntry {
    server: Text,
    tls_server_name: Text,
    insecure_skip_tls_verify: Option<bool>,
    certificate_authority: Text,
    certificate_authority_data: Text,
    proxy_url: Text,
    /// A credential plugin can ask for the cluster's extension.
    extensions: List<Extension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Extension {
    name: Text,
    extension: Value,
}

impl ClusterEntry {
    fn resolve(self, folder: &Path) -> config::Cluster {
        let named = |it: Extension| NamedExtension { name: it.name.into(), extension: it.extension };
        config::Cluster {
            server: self.server.given(),
            tls_server_name: self.tls_server_name.given(),
            insecure_skip_tls_verify: self.insecure_skip_tls_verify,
            certificate_authority: self.certificate_authority.path(folder),
            certificate_authority_data: self.certificate_authority_data.base64(),
            proxy_url: self.proxy_url.given(),
            extensions: Some(each(self.extensions).map(named).collect()),
            ..Default::default()
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct UserEntry {
    client_certificate: Text,
    client_certificate_data: Text,
    client_key: Text,
    client_key_data: Text,
    token: Text,
    #[serde(rename = "tokenFile")]
    token_file: Text,
    username: Text,
    password: Text,
    r#as: Text,
    as_uid: Text,
    as_groups: List<String>,
    as_user_extra: Option<HashMap<String, List<String>>>,
    auth_provider: Option<Provider>,
    exec: Option<PluginEntry>,
}

impl UserEntry {
    fn resolve(self, folder: &Path) -> anyhow::Result<AuthInfo> {
        let (certificate, data) =
            (self.client_certificate.path(folder), self.client_certificate_data.base64());
        let needs_key = certificate.is_some() || data.is_some();
        let extras = self.as_user_extra.into_iter().flatten().map(|(key, list)| (key, each(list).collect()));
        Ok(AuthInfo {
            client_certificate: certificate,
            client_certificate_data: data,
            client_key: self.client_key.path(folder).filter(|_| needs_key),
            client_key_data: self.client_key_data.base64().filter(|_| needs_key).map(Into::into),
            token: self.token.given().map(Into::into),
            token_file: self.token_file.path(folder),
            username: self.username.given(),
            password: self.password.given().map(Into::into),
            impersonate: self.r#as.given(),
            impersonate_uid: self.as_uid.given(),
            impersonate_groups: texts(self.as_groups),
            impersonate_user_extra: Some(extras.collect()),
            auth_provider: self.auth_provider.map(Provider::resolve),
            exec: self.exec.map(|plugin| plugin.resolve(folder)).transpose()?,
            ..Default::default()
        })
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Provider {
    name: Text,
    config: Option<HashMap<String, Text>>,
}

impl Provider {
    fn resolve(self) -> AuthProviderConfig {
        let given = self.config.into_iter().flatten().filter_map(|(key, value)| Some((key, value.given()?)));
        AuthProviderConfig { name: self.name.into(), config: given.collect(), other: Default::default() }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PluginEntry {
    api_version: Text,
    command: Text,
    args: List<String>,
    env: List<PluginVariable>,
    install_hint: Text,
    interactive_mode: Text,
    provide_cluster_info: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct PluginVariable {
    name: Text,
    value: Text,
}

impl PluginEntry {
    fn resolve(self, folder: &Path) -> anyhow::Result<ExecConfig> {
        let pair = |it: PluginVariable| {
            let name = it.name.given().context("a variable of its credential plugin has no name")?;
            anyhow::Ok([("name".into(), name), ("value".into(), it.value.into())].into())
        };
        let is_path = self.command.as_str().contains('/');
        Ok(ExecConfig {
            api_version: self.api_version.given(),
            command: if is_path { self.command.path(folder) } else { self.command.given() },
            args: texts(self.args),
            env: Some(each(self.env).map(pair).collect::<Result<_, _>>()?),
            install_hint: self.install_hint.given(),
            interactive_mode: match self.interactive_mode.as_str() {
                "" => None,
                "Never" => Some(ExecInteractiveMode::Never),
                "IfAvailable" => Some(ExecInteractiveMode::IfAvailable),
                "Always" => Some(ExecInteractiveMode::Always),
                other => bail!("the interactiveMode {other:?} is none of Never, IfAvailable and Always"),
            },
            provide_cluster_info: self.provide_cluster_info.unwrap_or_default(),
            ..Default::default()
        })
    }
}
