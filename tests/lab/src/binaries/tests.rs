use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::symlink,
    thread,
};

use tempfile::TempDir;

use super::*;

struct Machine {
    root: TempDir,
    sources: Sources,
}

impl Machine {
    /// Has no program at all, and a loopback mock of the release whose index gives `checksum`.
    fn with_release(checksum: fn(&[u8]) -> String) -> Self {
        let root = tempfile::tempdir().unwrap();
        let packed = root.path().join("controller-tools/envtest");
        fs::create_dir_all(&packed).unwrap();
        fs::write(packed.join("etcd"), "released").unwrap();
        let mut tar = Command::new("tar");
        let archive = run(tar.args(["-czf", "-", "controller-tools"]).current_dir(root.path())).unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let index = format!(
            "releases:\n  v1.34.1:\n    another.tar.gz:\n      hash: 00\n      selfLink: {url}/another\n    \
             {}:\n      hash: {}\n      selfLink: {url}/archive\n",
            envtest::archive_name(),
            checksum(&archive),
        );
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let body = if head[0].contains("/archive") { &archive } else { index.as_bytes() };
                write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
                stream.write_all(body).unwrap();
            }
        });

        let directories = ["assets", "path"].map(|name| root.path().join(name)).to_vec();
        directories.iter().for_each(|directory| fs::create_dir(directory).unwrap());
        let cache = root.path().join("cache");
        Self { root, sources: Sources { directories, cache, envtest_index: format!("{url}/index") } }
    }

    fn etcd(&self) -> String {
        fs::read_to_string(self.sources.find(Binary::Etcd).unwrap()).unwrap()
    }
}

#[test]
fn sources_are_tried_in_order() {
    let machine = Machine::with_release(envtest::sha512);
    assert_eq!(machine.etcd(), "released");
    for source in ["cache/k8s-1.34/bin", "path", "assets"] {
        fs::create_dir_all(machine.root.path().join(source)).unwrap();
        fs::write(machine.root.path().join(source).join("etcd"), source).unwrap();
        assert_eq!(machine.etcd(), source);
    }
}

#[test]
fn a_wrong_checksum_installs_nothing_and_says_what_to_do() {
    let machine = Machine::with_release(|_| envtest::sha512(b"something else"));
    let error = machine.sources.find(Binary::Etcd).unwrap_err();
    for expected in ["checksum", "neither micromamba nor conda", "Set KUBEBUILDER_ASSETS"] {
        assert!(error.contains(expected), "{error}");
    }
    assert!(!machine.sources.cache.join("k8s-1.34-envtest").exists());
}

#[test]
fn a_failing_conda_is_reported_and_envtest_comes_next() {
    let machine = Machine::with_release(envtest::sha512);
    let always_fails = first_in(&Sources::from_environment().directories, "false").unwrap();
    symlink(always_fails, machine.root.path().join("path/conda")).unwrap();
    let error = machine.sources.find(Binary::Scheduler).unwrap_err();
    assert!(error.contains("kube-scheduler") && error.contains("conda failed"), "{error}");
    assert_eq!(machine.etcd(), "released");
}
