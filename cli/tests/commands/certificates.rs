//! Certificates that Go takes and rustls by default does not. kubectl is the judge of each.

use std::{fs, path::Path};

use kube_handover_lab::{Binary, Cluster, Namespace, Process, Proxy, binary, command, commands::*};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, SigningKey, date_time_ymd,
};
use serde_json::{Value, json};

use crate::connections::{Tunnel, with_config};

/// `refusal` is a part of our error, where kubectl fails too.
async fn as_kubectl(namespace: &Namespace, config: &Value, refusal: Option<&str>) {
    let mut ours = with_config(namespace, config, "status");
    let mut kubectl = command(binary(Binary::Kubectl));
    kubectl.envs(ours.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", namespace.name());
    let mut kubectl = Process::spawn(kubectl.args(["get", "--raw", &path]));
    assert_eq!(kubectl.exited().await.success(), refusal.is_none(), "{refusal:?}");
    match refusal {
        Some(cause) => fails_with(&mut ours, &[cause]).await,
        None => drop(exits(0, &mut ours).await),
    }
}

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap()
}

fn write(file: &Path, content: &str) -> Value {
    fs::write(file, content).unwrap();
    json!(file)
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], &length[..], content].concat()
}

fn elements(sequence: &[u8]) -> Vec<&[u8]> {
    let sizes = |bytes: &[u8]| match bytes[1] {
        0x81 => (3, usize::from(bytes[2])),
        0x82 => (4, usize::from(u16::from_be_bytes([bytes[2], bytes[3]]))),
        short => (2, usize::from(short)),
    };
    let (mut rest, mut all) = (&sequence[sizes(sequence).0..], Vec::new());
    while !rest.is_empty() {
        let (head, content) = sizes(rest);
        all.extend(rest.split_off(..head + content));
    }
    all
}

/// Without the version and the extensions, and signed again.
fn as_version_1(certificate: &[u8], issuer: &KeyPair) -> String {
    const SEQUENCE: u8 = 0x30;
    const BIT_STRING: u8 = 3;
    let parts = elements(certificate);
    let content = der(SEQUENCE, &elements(parts[0])[1..7].concat());
    let signature = der(BIT_STRING, &[vec![0], issuer.sign(&content).unwrap()].concat());
    pem::encode(&pem::Pem::new("CERTIFICATE", der(SEQUENCE, &[&content, parts[1], &signature].concat())))
}

#[tokio::test]
async fn a_version_1_client_certificate_connects_directly_and_through_a_proxy() {
    let (authority, folder) = (authority(), tempfile::tempdir().unwrap());
    let (key, path) = (KeyPair::generate().unwrap(), |name| folder.path().join(name));
    let mut client = CertificateParams::default();
    client.distinguished_name.push(DnType::OrganizationName, "system:masters");
    let certificate = as_version_1(client.signed_by(&key, &authority).unwrap().der(), authority.key());
    write(&path("ca"), &authority.pem());
    let cluster = Cluster::start_with(&[&format!("--client-ca-file={}", path("ca").display())]).await;
    let namespace = cluster.namespace().await;
    let mut config = namespace.admin().kubeconfig_json();
    config["users"][0]["user"] = json!({
        "client-certificate": write(&path("crt"), &certificate),
        "client-key": write(&path("key"), &key.serialize_pem()),
    });
    as_kubectl(&namespace, &config, None).await;
    exits(0, &mut with_config(&namespace, &config, "run --lease=app -- true")).await;

    let (tunnel, mut far) = (Tunnel::to(namespace.admin().address(), u32::MAX).await, config.clone());
    let server = &mut far["clusters"][0]["cluster"];
    (server["server"], server["tls-server-name"]) = (json!("https://api.corp.test"), json!("localhost"));
    server["proxy-url"] = json!(format!("http://a:b%40c@{}", tunnel.address));
    as_kubectl(&namespace, &far, None).await;
    assert_contains(tunnel.asked.lock().unwrap().last().unwrap(), &["api.corp.test:443", "Basic YTpiQGM="]);

    let mut plugin = config.clone();
    let version = "client.authentication.k8s.io/v1";
    let status = json!({ "clientCertificateData": certificate, "clientKeyData": key.serialize_pem() });
    let printed = json!({ "apiVersion": version, "kind": "ExecCredential", "status": status }).to_string();
    plugin["users"][0]["user"] = json!({ "exec": {
        "apiVersion": version, "interactiveMode": "Never", "command": "cat", "args": [write(&path("out"), &printed)]
    }});
    as_kubectl(&namespace, &plugin, None).await;

    let mut distrusting = config.clone();
    distrusting["clusters"][0]["cluster"]["certificate-authority"] = json!(path("ca"));
    as_kubectl(&namespace, &distrusting, Some("UnknownIssuer")).await;
    write(&path("key"), &KeyPair::generate().unwrap().serialize_pem());
    as_kubectl(&namespace, &config, Some("KeyMismatch")).await;
}

#[tokio::test]
async fn the_servers_own_certificate_is_an_authority_for_itself_and_passes_every_other_check() {
    type Change = fn(&mut CertificateParams);
    let (namespace, authority) = (Namespace::new().await, authority());
    let proxy = Proxy::start(namespace.admin());
    let mut config = proxy.access().kubeconfig_json();
    let file = namespace.directory().join("pinned.crt");
    config["clusters"][0]["cluster"]["certificate-authority"] = json!(file);
    let issue = |change: Change, key: &KeyPair| {
        let mut server = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        change(&mut server);
        // As `openssl req -x509` makes them.
        let mut own_authority = server.clone();
        own_authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        [server.signed_by(key, &authority).unwrap(), own_authority.self_signed(key).unwrap()]
    };
    let unknown: Change = |it| {
        it.custom_extensions = vec![CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0])];
        it.custom_extensions[0].set_criticality(true);
    };
    let cases: [(Change, _); 7] = [
        (|_| (), None),
        (|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth], None),
        (|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth], Some("InvalidPurpose")),
        (|it| it.not_after = date_time_ymd(2000, 1, 1), Some("Expired")),
        (|it| it.not_before = date_time_ymd(4000, 1, 1), Some("NotValidYet")),
        (
            |it| it.subject_alt_names = vec![rcgen::SanType::IpAddress([127, 0, 0, 2].into())],
            Some("not valid for"),
        ),
        (unknown, Some("CriticalExtension")),
    ];
    let (key, other_key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let [other, _] = issue(|_| (), &other_key);
    for (change, refusal) in cases {
        for certificate in issue(change, &key) {
            proxy.present(certificate.der(), &key.serialize_der());
            write(&file, &(other.pem() + &certificate.pem()));
            as_kubectl(&namespace, &config, refusal).await;
        }
    }

    let [pinned, _] = issue(|_| (), &key);
    write(&file, &pinned.pem());
    proxy.present(other.der(), &other_key.serialize_der());
    as_kubectl(&namespace, &config, Some("UnknownIssuer")).await;
    proxy.present(pinned.der(), &other_key.serialize_der());
    as_kubectl(&namespace, &config, Some("BadSignature")).await;
}
