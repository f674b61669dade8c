//! A real Prometheus with the shipped rules, and every duration shortened by one factor.

use std::fs;

use kube_handover_lab::{Binary, Process, binary, command, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{MONITOR, parse, plain_rules};

const SPEED_UP: u32 = 15;

pub struct Prometheus {
    client: kube::Client,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    /// It scrapes these ports as the PodMonitor says, and takes them all for pods of one namespace.
    pub async fn start(ports: &[u16]) -> Self {
        let endpoint = &parse(&shortened(MONITOR))["spec"]["podMetricsEndpoints"][0];
        let targets: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let config = json!({
            "rule_files": ["rules.yml"],
            "scrape_configs": [{
                "job_name": "pods",
                "scrape_interval": endpoint["interval"],
                "scrape_timeout": endpoint["scrapeTimeout"],
                "metrics_path": endpoint["path"],
                "static_configs": [{ "targets": targets, "labels": { "namespace": "of-the-pods" } }],
            }],
        });
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        fs::write(folder.path().join("rules.yml"), shortened(plain_rules())).unwrap();

        let address = format!("127.0.0.1:{}", free_port());
        let mut server = command(binary(Binary::Prometheus));
        server.args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            &address,
        ]);
        let process = Process::spawn(server.current_dir(folder.path()));
        process.line("Server is ready").await;
        let config = kube::Config::new(format!("http://{address}").parse().unwrap());
        Self { client: config.try_into().unwrap(), _process: process, _folder: folder }
    }

    /// The labels and the value of each series.
    pub async fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let request = http::Request::get(format!("/api/v1/query?query={escaped}")).body(Vec::new());
        let answer: Value = self.client.request(request.unwrap()).await.expect(query);
        let series = answer["data"]["result"].as_array().unwrap().iter();
        series.map(|it| (it["metric"].clone(), it["value"][1].as_str().unwrap().parse().unwrap())).collect()
    }

    /// Waits until the query has a result, and returns its first value.
    pub async fn shows(&self, query: &str) -> f64 {
        eventually(&format!("Prometheus shows {query}"), async || {
            // Nothing changes faster than it scrapes, and many wait at once.
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            Some(self.query(query).await.first()?.1)
        })
        .await
    }
}

/// Divides each duration, and each number on a line that is marked `# seconds`.
fn shortened(yaml: &str) -> String {
    let is_break = |c: char| !(c.is_alphanumeric() || "_:.".contains(c));
    let mut text = String::new();
    for line in yaml.split_inclusive('\n') {
        for piece in line.split_inclusive(is_break) {
            let word = piece.trim_end_matches(is_break);
            let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
            let duration = units.iter().find_map(|&(unit, seconds)| {
                Some(word.strip_suffix(unit)?.parse::<u32>().ok()? * seconds * 1000)
            });
            text += &match (duration, word.parse::<f64>()) {
                (Some(millis), _) => format!("{}ms", millis / SPEED_UP),
                (_, Ok(seconds)) if line.ends_with("# seconds\n") => {
                    (seconds / f64::from(SPEED_UP)).to_string()
                }
                _ => word.to_owned(),
            };
            text += &piece[word.len()..];
        }
    }
    text
}
