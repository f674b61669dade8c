//! The scenarios of `bench` that take long even at their smallest.

use kube_handover_lab::{Namespace, PATIENCE, Process};
use serde_json::Value;

use crate::support::handover;

#[tokio::test]
async fn it_measures_many_terms_and_many_leases() {
    let namespace = Namespace::new().await;
    let arguments = "bench --context=lab --only=terms,many-leases --samples=5 --idle=100ms -o json";
    let mut bench = Process::spawn(&mut handover(namespace.admin(), arguments));
    assert!(bench.exited_within(PATIENCE * 5).await.success());
    let report: Value = serde_json::from_str(&bench.stdout()).unwrap();
    assert_eq!(report["terms"]["terms"], 5);
    assert!(report["terms"]["late"]["resident_mb"].as_f64() > Some(1.0));
    let many = &report["many_leases"]["many"];
    assert_eq!((many["leases"].as_u64(), many["lost"].as_u64()), (Some(5), Some(0)));
    let connections = many["leader"]["tcp_connections"].as_u64();
    assert!(connections > Some(5), "so few have a watch each, and one to write on");
    assert!(namespace.leases().list(&Default::default()).await.unwrap().items.is_empty());
}

#[tokio::test]
async fn a_slow_start_is_part_of_the_gap_only_when_cold() {
    let namespace = Namespace::new().await;
    let arguments = "bench --context=lab --only=slow-start --samples=1 --retry-period=500ms -o json";
    let mut bench = Process::spawn(&mut handover(namespace.admin(), arguments));
    assert!(bench.exited_within(PATIENCE * 2).await.success());
    let report: Value = serde_json::from_str(&bench.stdout()).unwrap();
    let includes_the_start = |contender: &str| {
        let row = report["rows"].as_array().unwrap().iter().find(|row| row["contender"] == contender);
        row.unwrap()["gap_ms"]["median"].as_f64().unwrap() >= 5000.0
    };
    assert_eq!(["floor", "run", "run-warm"].map(includes_the_start), [false, true, false]);
}
