//! What the benchmark reports, checked against contenders whose behaviour is known.

use kube_handover_cli::bench::report::time;
use kube_handover_lab::Namespace;
use serde_json::Value;

use super::{bench, finish, lease_names, number, report, row};

/// The signal comes within one retry period, so a short one makes for a short test.
const BRISK: &str = "--retry-period 500ms";
/// A plugged-in command gets its signal within one lease.
const SHORT_LEASE: &str = "--lease-duration 2s --renew-deadline 1s --retry-period 200ms";

/// Runs `script` as the only contender. `$LOCK` is a file that the candidates of one Lease share.
async fn plugged_in(script: &str) -> (bool, Value, kube_handover_lab::Process) {
    let namespace = Namespace::new().await;
    let mut command =
        bench(&namespace, &format!("--only sigterm --contenders mine --samples 2 {SHORT_LEASE}"));
    let lock = format!("LOCK={}/$BENCH_LEASE", namespace.directory().display());
    report(command.arg(format!("--command=mine={lock}; {script}"))).await
}

#[tokio::test]
async fn reports_each_contender_beside_the_floor() {
    let namespace = Namespace::new().await;
    let options = format!("--only sigterm --contenders floor,floor+spawn,library,run --samples 3 {BRISK}");
    let (succeeded, report, _process) = report(&mut bench(&namespace, &options)).await;
    assert!(succeeded);
    let floor = number(&row(&report, "sigterm", "floor")["gap_ms"]["median"]);
    for contender in ["floor+spawn", "library", "run"] {
        let row = row(&report, "sigterm", contender);
        let mut gaps: Vec<_> = row["gaps_ms"].as_array().unwrap().iter().map(number).collect();
        gaps.sort_by(f64::total_cmp);
        assert_eq!((number(&row["samples"]), gaps.len(), number(&row["overlaps"])), (3.0, 3, 0.0));
        assert_eq!((number(&row["gap_ms"]["median"]), number(&row["gap_ms"]["max"])), (gaps[1], gaps[2]));
        assert!(row["gap_ms"]["p99"].is_null());
        assert!(gaps[0] > 0.0 && number(&row["since_signal_ms"]["median"]) > gaps[1]);
        assert!((number(&row["ratio_to_floor"]["median"]) - gaps[1] / floor).abs() < 1e-6);
        for part in ["release_ms", "watch_event_ms", "acquire_ms"] {
            assert!((0.0..gaps[2]).contains(&number(&row["split"][part])), "{part} of {contender}");
        }
    }
    assert!(lease_names(&namespace).await.is_empty());
}

#[tokio::test]
async fn prints_a_table_and_saves_the_report() {
    let namespace = Namespace::new().await;
    let mut command =
        bench(&namespace, &format!("--only sigterm --contenders floor,library --samples 1 {BRISK}"));
    command.arg("--save=report.json").current_dir(namespace.directory());
    let (succeeded, process) = finish(&mut command).await;
    assert!(succeeded);
    assert!(
        process.stdout().lines().any(|line| line.split_whitespace().take(3).eq(["sigterm", "library", "1"]))
    );
    let saved = std::fs::read_to_string(namespace.directory().join("report.json")).unwrap();
    let saved = serde_json::from_str(&saved).unwrap();
    let gap = time(number(&row(&saved, "sigterm", "library")["gap_ms"]["median"]));
    assert!(process.stdout().contains(&format!("nobody works for about {gap} with the library")));
    assert!(process.stdout().ends_with("up to the lease duration, 15 s.\n"));
}

#[tokio::test]
async fn measures_a_plugged_in_command() {
    let script = r#"echo ready; exec 9>"$LOCK"; flock 9; sleep 0.3; trap 'sleep 0.2; echo stopped $(date +%s%N); exit' TERM
        echo started $(date +%s%N); while sleep 1; do :; done"#;
    let (succeeded, report, _process) = plugged_in(script).await;
    assert!(succeeded);
    let row = row(&report, "sigterm", "mine");
    assert_eq!((number(&row["samples"]), number(&row["overlaps"])), (2.0, 0.0));
    let gap = number(&row["gap_ms"]["median"]);
    assert!(gap >= 300.0 && number(&row["since_signal_ms"]["median"]) >= gap + 200.0);
}

#[tokio::test]
async fn catches_a_command_that_does_not_wait_for_its_turn() {
    let (succeeded, report, process) = plugged_in("echo started; sleep 600").await;
    assert!(!succeeded && process.stderr().contains("two candidates worked at once"));
    assert_eq!(
        (number(&report["overlaps"]), number(&row(&report, "sigterm", "mine")["samples"])),
        (2.0, 0.0)
    );
}

#[tokio::test]
async fn catches_a_command_that_releases_before_its_work_has_stopped() {
    let script = r#"echo ready; exec 9>"$LOCK"; flock 9; now=$(date +%s%N)
        trap 'flock -u 9; until [ -e "$LOCK.candidate-2" ]; do sleep 0.1; done; echo stopped $(date +%s%N); exit' TERM
        echo started $now; touch "$LOCK.$BENCH_IDENTITY"; while sleep 1; do :; done"#;
    let (succeeded, report, _process) = plugged_in(script).await;
    assert!(!succeeded);
    assert_eq!(number(&report["overlaps"]), 2.0);
    assert!(number(&row(&report, "sigterm", "mine")["gap_ms"]["max"]) < 0.0);
}

#[tokio::test]
async fn says_why_a_command_ended() {
    let (succeeded, report, process) = plugged_in(r"printf 'no \033[2Jlicence\n' >&2; exit 3").await;
    assert!(!succeeded);
    let failure = row(&report, "sigterm", "mine")["failure"].as_str().unwrap();
    assert!(failure.contains("exit status: 3") && failure.contains("licence"), "{failure}");
    assert!(!(process.stdout() + &process.stderr()).contains('\x1b'));
}

#[tokio::test]
async fn ends_terms_in_every_other_way() {
    let namespace = Namespace::new().await;
    let options = "--only crash,crash-takeover,dead-successor --contenders run --samples 1";
    let (succeeded, report, _process) = report(&mut bench(&namespace, options)).await;
    assert!(succeeded);
    let gap = |scenario| number(&row(&report, scenario, "run")["gap_ms"]["median"]);
    assert!(gap("crash") > 10_000.0, "the Lease has to expire");
    assert!(gap("crash-takeover") < 10_000.0, "it does not have to expire");
    assert!(gap("dead-successor") >= 100.0, "the dead one has its head start");
}
