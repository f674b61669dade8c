//! All that a run found. `-o json` prints it as it is.

use std::cell::RefCell;

use kube_handover_cli::bench::{
    report::{Report, figures, table, time},
    scenario::Series,
};
use serde::Serialize;

use super::{idling::Idling, many_leases::ManyLeases, requests::Count, targets, terms::Terms};
use crate::{
    markdown::{print_table, print_under},
    target::{self, Target},
};

#[derive(Serialize)]
pub struct Findings {
    #[serde(flatten)]
    pub report: Report,
    pub idling: Vec<Idling>,
    pub requests: Vec<Count>,
    pub terms: Option<Terms>,
    pub many_leases: Option<ManyLeases>,
    pub targets: Vec<Target>,
}

/// A failure ends its own series only, so that a long run is not lost to it.
#[derive(Default)]
pub struct Failures(RefCell<Vec<String>>);

impl Failures {
    pub async fn note<T>(
        &self,
        series: &Series,
        measuring: impl Future<Output = anyhow::Result<T>>,
    ) -> Option<T> {
        let name = format!("{}, {}", series.scenario.name, series.setup.contender.name);
        tracing::info!("measuring {name}");
        measuring.await.map_err(|error| self.0.borrow_mut().push(format!("{name}: {error:#}"))).ok()
    }
}

impl Findings {
    /// Adds what follows from the measurements.
    pub fn conclude(&mut self, failures: Failures) {
        self.report.failures.extend(failures.0.into_inner());
        self.report.overlaps += self.requests.iter().map(|count| count.overlaps).sum::<usize>()
            + self.terms.as_ref().map_or(0, |terms| terms.overlaps)
            + self.many_leases.as_ref().map_or(0, |leases| leases.few.overlaps + leases.many.overlaps);
        self.targets = targets::judge(self);
    }

    pub fn print(&self) {
        println!("{}", table::setting(&self.report));
        print_table(table::gaps(&self.report));
        print_under(
            [
                "Scenario",
                "Contender",
                "Idle leader, a minute",
                "Idle standby, a minute",
                "One handover",
                "Failed acquires",
            ],
            self.requests.iter().map(|count| {
                let [leader, standby] =
                    count.per_minute.map_or(["-", "-"].map(String::from), |it| it.map(figures));
                let failed = count.failed_acquires.map_or("-".into(), |failed| failed.to_string());
                [
                    count.scenario.into(),
                    count.contender.clone(),
                    leader,
                    standby,
                    count.per_handover.to_string(),
                    failed,
                ]
            }),
        );
        print_under(
            ["Contender", "Idle leader", "Idle standby"],
            self.idling.iter().map(|Idling { contender, leader, standby }| {
                let cell = [leader, standby]
                    .map(|it| format!("{:.1} MB, {:.3}% CPU", it.resident_mb, it.cpu_percent));
                let [leader, standby] = cell;
                [contender.clone(), leader, standby]
            }),
        );
        let terms = self.terms.iter().flat_map(|it| [(it.early_terms, it.early), (it.terms, it.late)]);
        print_under(
            ["Terms of `run`", "Resident", "Threads", "Descriptors"],
            terms.map(|(terms, used)| {
                let resident = format!("{:.2} MB", used.resident_mb);
                [terms.to_string(), resident, used.threads.to_string(), used.descriptors.to_string()]
            }),
        );
        print_under(
            ["Leases", "Handover", "Bare writes", "Resident", "Threads", "Connections"],
            self.many_leases.iter().flat_map(|leases| [&leases.few, &leases.many]).map(|crowd| {
                [
                    crowd.leases.to_string(),
                    time(crowd.handover_ms),
                    time(crowd.bare_writes_ms),
                    format!("{:.1} MB", crowd.leader.resident_mb),
                    crowd.leader.threads.to_string(),
                    crowd.leader.tcp_connections.to_string(),
                ]
            }),
        );
        target::print(&self.targets);
    }
}
