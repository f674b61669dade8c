//! What a process uses, from /proc.

use std::{fmt::Display, fs, path::Path};

use anyhow::Context;

/// /proc counts in hundredths of a second, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Footprint {
    pub resident_mb: f64,
    /// Without the pages of its code.
    pub anonymous_mb: f64,
    pub cpu_seconds: f64,
    pub threads: usize,
    pub descriptors: usize,
    pub tcp_connections: usize,
}

impl Footprint {
    pub fn of(pid: impl Display) -> anyhow::Result<Self> {
        let folder = format!("/proc/{pid}");
        Self::read(Path::new(&folder)).with_context(|| format!("cannot read {folder}"))
    }

    fn read(folder: &Path) -> anyhow::Result<Self> {
        let status = fs::read_to_string(folder.join("status"))?;
        let field = |name: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
            value.and_then(|value| value.parse::<usize>().ok()).with_context(|| format!("no {name}"))
        };
        let stat = fs::read_to_string(folder.join("stat"))?;
        // The program's name comes first, and may hold spaces. User and system time are the 12th and 13th after it.
        let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        let ticks: f64 = times.map(str::parse::<f64>).sum::<Result<_, _>>()?;
        let open: Vec<_> =
            fs::read_dir(folder.join("fd"))?.filter_map(|fd| fs::read_link(fd.ok()?.path()).ok()).collect();
        let tables = ["net/tcp", "net/tcp6"].map(|table| fs::read_to_string(folder.join(table)));
        let rows = tables.iter().flatten().flat_map(|table| table.lines());
        let tcp: std::collections::HashSet<_> =
            rows.filter_map(|row| Some(format!("socket:[{}]", row.split_whitespace().nth(9)?))).collect();
        Ok(Self {
            resident_mb: field("VmRSS:")? as f64 * 1024.0 / 1e6,
            anonymous_mb: field("RssAnon:")? as f64 * 1024.0 / 1e6,
            cpu_seconds: ticks / TICKS_PER_SECOND,
            threads: field("Threads:")?,
            descriptors: open.len(),
            tcp_connections: open.iter().filter(|link| tcp.contains(&*link.to_string_lossy())).count(),
        })
    }
}
