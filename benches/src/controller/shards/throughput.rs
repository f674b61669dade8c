//! How fast a fleet gets through one trigger of every object. The fullest replica decides that.

use kube_handover::BoxError;
use kube_handover_lab::Signal;
use kube_handover_workload::{HEAVY, Reconcile, WORKERS, now};

use super::fleet::Fleet;
use crate::controller::replica::{RECONCILED, reconciles};

pub struct Throughput {
    pub a_second: f64,
    /// The share of the time that the fullest replica's workers were meant to sleep. Near 1, they are the limit.
    pub busy: f64,
    pub shares: Vec<usize>,
}

pub async fn measure(fleet: &mut Fleet<'_>, objects: usize) -> Result<Throughput, BoxError> {
    fleet.quiet_after(objects).await;
    let (before, triggered) = (fleet.count(RECONCILED), now());
    fleet.signal(Signal::USR2);
    fleet.quiet_after(before + objects).await;
    fleet.signal(Signal::USR2);

    let since = |replica| Vec::from_iter(reconciles(replica).into_iter().filter(|it| it.began >= triggered));
    let by_replica: Vec<Vec<Reconcile>> = fleet.running.iter().map(since).collect();
    let mut all = by_replica.concat();
    all.sort_by_key(|it| it.object);
    if !all.iter().map(|it| it.object).eq(0..objects) {
        return Err(format!("{} reconciles were not one for each of {objects} objects", all.len()).into());
    }
    let took = all.iter().map(|it| it.ended).max().ok_or("there are no objects")? - triggered;
    let fullest = by_replica.iter().map(Vec::len).max().unwrap_or_default();
    Ok(Throughput {
        a_second: objects as f64 / took.as_secs_f64(),
        busy: fullest as f64 / f64::from(WORKERS) * HEAVY.div_duration_f64(took),
        shares: fleet.shares(),
    })
}
