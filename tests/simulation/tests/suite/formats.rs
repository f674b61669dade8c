//! The Lease's JSON and our annotations: what is kept, what is read, and that nothing panics.

use kube_handover_proto::*;
use proptest::prelude::*;
use serde_json::{Value, json};

/// Stored by a release. They are never edited: every later release has to read them.
macro_rules! sample {
    ($name:literal) => {
        include_str!(concat!("../../samples/v1/", $name, ".json")).trim_end()
    };
}

fn leading() -> Mark {
    Mark {
        holder: "widget-0_k3x9".into(),
        term: Serial(2),
        transitions: 7,
        state: MarkState::Leading,
        duration_seconds: 15,
        retry_millis: 2000,
        restores: 0,
        revision: None,
        proof: None,
        crashes: 0,
        ended_well: false,
        starting: false,
        unrouted: false,
        slow: false,
        ending: None,
    }
}

#[track_caller]
fn is_stored_as<T: Annotated + Clone + PartialEq + std::fmt::Debug>(content: T, text: &str) {
    assert_eq!(Annotation::<T>::parse(text.into()).content(), Some(&content));
    assert_eq!(Annotation::new(content).text(), text);
}

#[test]
fn the_samples_of_version_1_are_read_and_written() {
    let site = Site {
        host: "widget-0".into(),
        boot_id: "6f1c0a52-3d7e-4b19-9a40-2c8e5d71b6f3".into(),
        netns_cookie: u64::MAX,
    };
    let proof = Proof { site, process: ProcessKey("9b2f6c1e".into()), init: None };
    let init = Some(kube_handover_proto::Init { inode: u64::MAX, is_holder: true });
    is_stored_as(Mark { proof: Some(Proof { init, ..proof.clone() }), ..leading() }, sample!("term-init"));
    let full = Mark {
        state: MarkState::Draining,
        restores: 1,
        revision: Some("v1.4".into()),
        proof: Some(proof),
        crashes: 3,
        ..leading()
    };
    let forced =
        Mark { term: Serial(0), state: MarkState::Forced, duration_seconds: 1, retry_millis: 0, ..leading() };
    is_stored_as(leading(), sample!("term-leading"));
    is_stored_as(Mark { starting: true, ..leading() }, sample!("term-starting"));
    is_stored_as(Mark { unrouted: true, ..leading() }, sample!("term-unrouted"));
    is_stored_as(full, sample!("term-draining"));
    is_stored_as(Mark { state: MarkState::Released, ..leading() }, sample!("term-released"));
    is_stored_as(forced, sample!("term-forced"));
    is_stored_as(
        Successor {
            candidate: "widget-1_p7q2".into(),
            newcomer: false,
            since: None,
            invitation: None,
            layout: None,
        },
        sample!("next"),
    );
    is_stored_as(
        Successor {
            candidate: "widget-1_p7q2".into(),
            newcomer: true,
            since: None,
            invitation: None,
            layout: None,
        },
        sample!("next-newcomer"),
    );
    let since = Some(WallTime(1_800_000_000_000_000).into());
    is_stored_as(
        Successor {
            candidate: "widget-1_p7q2".into(),
            newcomer: false,
            since,
            invitation: None,
            layout: None,
        },
        sample!("next-since"),
    );
    is_stored_as(
        Mark { state: MarkState::Released, ended_well: true, ..leading() },
        sample!("term-ended-well"),
    );
    is_stored_as(
        StepDown { holder: "widget-0_k3x9".into(), term: Serial(2), trial: false },
        sample!("step-down"),
    );
}

#[test]
fn the_samples_of_an_invitation_and_of_an_ending_are_read_and_written() {
    let open = Successor {
        candidate: "widget-1".into(),
        newcomer: true,
        since: None,
        invitation: Some(Invitation::Open),
        layout: None,
    };
    let accepted = Successor {
        candidate: "widget-1_p7q2".into(),
        since: Some(WallTime(1_800_000_000_000_000).into()),
        invitation: Some(Invitation::Accepted),
        ..open.clone()
    };
    let layout = Some(Layout { count: 12, key: None });
    is_stored_as(Successor { invitation: None, layout, ..accepted.clone() }, sample!("next-layout"));
    is_stored_as(open, sample!("next-invited"));
    is_stored_as(accepted, sample!("next-accepted"));
    let ending = Some(Farewell::new(Reason::Shutdown, Some(std::time::Duration::from_millis(1250))));
    is_stored_as(
        Mark { state: MarkState::Released, ended_well: true, ending, ..leading() },
        sample!("term-ending"),
    );
}

#[test]
fn the_samples_of_trials_are_read_and_written() {
    let holder = Identity::from("widget-7c9d5d4f8b-p7q2x_k3x9");
    let open = Attempt { holder, term: Serial(1), number: 1, label: None, failure: None };
    let failure = Some(TrialFailure::new("work_failed", Some("the command exited with code 3")));
    let failed = Attempt { number: 2, label: Some("v1.5".into()), failure, ..open.clone() };
    for (attempt, text) in [(open, sample!("revisions-on-trial")), (failed, sample!("revisions-failed"))] {
        let revisions = vec![
            Revision { name: "5d4f8b7c9d".into(), state: RevisionState::Proven },
            Revision { name: "7c9d5d4f8b".into(), state: RevisionState::Tried(attempt) },
        ];
        is_stored_as(Revisions { revisions }, text);
    }
    is_stored_as(
        StepDown { holder: "widget-0_k3x9".into(), term: Serial(2), trial: true },
        sample!("step-down-trial"),
    );
}

#[test]
fn the_samples_of_a_division_are_read_and_written() {
    let first = Member {
        identity: "widget-0_k3x9".into(),
        revision: Some("v1.4".into()),
        ready: true,
        unproven: false,
        reserve: false,
        reserve_seconds: None,
        beat: 7,
        retry_millis: 5000,
    };
    let second = Member { identity: "widget-1_p7q2".into(), revision: None, ready: false, beat: 1, ..first };
    let (layout, renewed_by) = (Layout { count: 20, key: None }, first.identity.clone());
    let emptied = vec![Member { unproven: true, reserve: true, reserve_seconds: Some(900), ..first.clone() }];
    let open = Division { layout, renewed_by, closing: None, members: vec![first, second] };
    let layout = Layout { count: 20, key: Some("namespace".into()) };
    let closing = Division { layout, closing: Some(ClosingId(4711)), members: Vec::new(), ..open.clone() };
    for (division, holder, text) in [
        (Division { members: emptied, ..open.clone() }, "20-shards", sample!("shards-reserve")),
        (open, "20-shards", sample!("shards")),
        (closing, "20-shards-by-namespace", sample!("shards-closing")),
    ] {
        let stored = lease(json!({ "kube-handover/shards": text }), json!({ "holderIdentity": holder }));
        assert_eq!(Record::from_stored_json(stored).unwrap().division(), Some(&division));
        is_stored_as(division, text);
    }
}

/// The first write of a new candidate of this revision, on a free Lease with this annotation.
fn revisions_after_acquiring(revision: Option<&str>, text: &str) -> Annotation<Revisions> {
    let trial = revision.map(|name| Trial {
        revision: name.into(),
        limit: std::time::Duration::MAX,
        least: Default::default(),
    });
    let mut machine =
        Machine::new(MachineSettings { trial, ..MachineSettings::new("me".into(), Timings::default(), 0) });
    let record = Record::from_stored_json(lease(json!({ Revisions::KEY: text }), json!({}))).unwrap();
    let (now, mut actions) = (Now { instant: Instant::default(), wall: WallTime(0) }, Vec::new());
    machine.handle(now, Input::Ready(true), &mut actions);
    machine.handle(now, Input::Reply(RequestId(1), Reply::Found(record)), &mut actions);
    let written = actions.into_iter().find_map(|action| match action {
        Action::Send(_, Request::Update(record), _) => record.revisions,
        _ => None,
    });
    written.unwrap()
}

#[test]
fn revisions_are_rewritten_only_to_change_them_and_the_oldest_are_forgotten() {
    let later = sample!("revisions-failed").replacen("{", r#"{"later":1,"#, 1);
    for (revision, text) in [(None, "["), (None, &later), (Some("5d4f8b7c9d"), &later)] {
        assert_eq!(revisions_after_acquiring(revision, text).text(), text);
    }
    let names = |text: &str| {
        let written = revisions_after_acquiring(Some("new"), text);
        Vec::from_iter(written.content().unwrap().revisions.iter().map(|revision| revision.name.to_string()))
    };
    assert_eq!(names("["), ["new"]);
    let many =
        Vec::from_iter((0..100).map(|number| json!({ "name": number.to_string(), "state": "proven" })));
    let kept = Vec::from_iter((85..100).map(|number| number.to_string()).chain(["new".into()]));
    assert_eq!(names(&json!({ "v": 1, "revisions": many }).to_string()), kept);
}

fn lease(annotations: Value, spec: Value) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "namespace": "ns", "name": "lease", "uid": "u", "resourceVersion": "41", "annotations": annotations },
        "spec": spec,
    })
}

fn unheld_with_mark(mark: &str, transitions: i32) -> Record {
    Record::from_stored_json(lease(
        json!({ "kube-handover/term": mark }),
        json!({ "leaseTransitions": transitions }),
    ))
    .unwrap()
}

#[test]
fn the_keys_are_those_of_version_1() {
    assert_eq!(
        [Mark::KEY, Successor::KEY, StepDown::KEY, Revisions::KEY],
        ["kube-handover/term", "kube-handover/next", "kube-handover/step-down", "kube-handover/revisions"]
    );
}

#[test]
fn unknown_fields_are_ignored_and_kept() {
    let text = sample!("term-released").replace("{", r#"{"later":[1,{}],"#);
    let record = unheld_with_mark(&text, 7);
    assert!(matches!(record.tenure(), Tenure::Released(Some(_))));
    assert_eq!(record.to_json("ns", "lease")["metadata"]["annotations"][Mark::KEY], text);
}

#[test]
fn a_mark_that_cannot_be_read_is_no_release() {
    let released = sample!("term-released");
    let later = [released.replace(r#""v":1"#, r#""v":2"#), released.replace("released", "paused")];
    for text in
        later.iter().map(String::as_str).chain(["", "null", "[1]", &released[..40], &"[".repeat(100_000)])
    {
        assert_eq!(unheld_with_mark(text, 7).tenure(), Tenure::Cleared(None), "{text:.80}");
    }
}

#[test]
fn an_open_mark_lapses_once_the_transitions_have_moved_past_it() {
    let open = sample!("term-leading");
    assert_eq!(unheld_with_mark(open, 7).tenure(), Tenure::Cleared(Some(&leading())));
    assert_eq!(unheld_with_mark(open, 0).tenure(), Tenure::Cleared(Some(&leading())));
    assert_eq!(unheld_with_mark(open, 8).tenure(), Tenure::Released(None));
}

#[test]
fn an_ended_mark_says_nothing_about_a_holder() {
    for ended in [sample!("term-forced"), sample!("term-released")] {
        let mut record = unheld_with_mark(ended, 7);
        record.spec.holder = Some(leading().holder);
        assert_eq!(record.current_mark(), None);
    }
}

#[test]
fn a_release_keeps_all_that_belongs_to_others() {
    let mut stored = lease(
        json!({ "theirs": "ü\n" }),
        json!({ "holderIdentity": "a", "leaseTransitions": i32::MAX, "strategy": "x" }),
    );
    stored["metadata"]["labels"] = json!({ "team": "b" });
    stored["metadata"]["finalizers"] = json!(["example.com/keep"]);
    stored["metadata"]["ownerReferences"] = json!([{ "kind": "Pod", "name": "p" }]);
    let mut expected = stored.clone();
    stored["metadata"]["managedFields"] = json!([{ "manager": "m" }]);
    let now = "2027-01-15T08:00:00.000000Z";
    expected["spec"] = json!({
        "holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": now, "renewTime": now,
        "leaseTransitions": i32::MAX, "strategy": "x",
    });
    let released = Record::from_stored_json(stored).unwrap().released(WallTime(1_800_000_000_000_000), None);
    assert_eq!(released.to_json("ns", "lease"), expected);
}

#[test]
fn what_is_not_a_lease_is_refused_by_the_name_of_its_field() {
    let refusal = |json| Record::from_stored_json(json).unwrap_err().0;
    assert_eq!(refusal(json!("<html>")), "metadata");
    assert_eq!(refusal(json!({ "kind": "Status" })), "resourceVersion");
    assert_eq!(refusal(json!({ "metadata": { "resourceVersion": "4" } })), "uid");
    assert_eq!(refusal(json!({ "metadata": { "resourceVersion": "x", "uid": "u" } })), "resourceVersion");
    assert_eq!(
        refusal(lease(json!({}), json!({ "leaseDurationSeconds": 1u64 << 31 }))),
        "leaseDurationSeconds"
    );
}

/// JSON of any shape, mostly with the keys and words that the parsers look for.
fn any_json() -> impl Strategy<Value = Value> {
    const WORDS: &[&str] = &[
        "metadata",
        "annotations",
        "spec",
        "uid",
        "resourceVersion",
        "holderIdentity",
        "leaseDurationSeconds",
        "renewTime",
        "leaseTransitions",
        Mark::KEY,
        Successor::KEY,
        "v",
        "holder",
        "state",
        "released",
        "proof",
        "7",
        "",
    ];
    let word =
        || prop_oneof![4 => proptest::sample::select(WORDS).prop_map(str::to_owned), 1 => any::<String>()];
    let number = proptest::sample::select(&[0, 1, -1, i32::MAX as i64, i32::MIN as i64, i64::MAX][..]);
    let leaf = prop_oneof![
        Just(Value::Null),
        number.prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        word().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 24, 4, move |inner| {
        prop_oneof![
            1 => proptest::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            4 => proptest::collection::vec((word(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// `json`, with one of its fields replaced.
fn damaged(json: Value, fields: &'static [&'static str]) -> impl Strategy<Value = Value> {
    (proptest::sample::select(fields), any_json()).prop_map(move |(field, damage)| {
        let mut json = json.clone();
        json.pointer_mut(field).into_iter().for_each(|value| *value = damage.clone());
        json
    })
}

fn any_mark_text() -> impl Strategy<Value = String> {
    const FIELDS: &[&str] = &[
        "/v",
        "/holder",
        "/term",
        "/transitions",
        "/state",
        "/durationSeconds",
        "/retryMillis",
        "/crashes",
        "/proof",
        "/proof/host",
    ];
    let sample = sample!("term-draining");
    prop_oneof![
        4 => damaged(serde_json::from_str(sample).unwrap(), FIELDS).prop_map(|json| json.to_string()),
        1 => (0..sample.len(), any::<String>()).prop_map(|(at, noise)| [&sample[..at], &noise, &sample[at + 1..]].concat()),
    ]
}

fn any_lease() -> impl Strategy<Value = Value> {
    const FIELDS: &[&str] = &[
        "",
        "/kind",
        "/metadata",
        "/metadata/uid",
        "/metadata/resourceVersion",
        "/metadata/annotations",
        "/spec",
        "/spec/holderIdentity",
        "/spec/leaseDurationSeconds",
        "/spec/renewTime",
        "/spec/leaseTransitions",
        "/spec/other",
    ];
    any_mark_text().prop_flat_map(|mark| {
        let spec = json!({ "holderIdentity": "widget-0_k3x9", "leaseDurationSeconds": 15, "renewTime": "", "leaseTransitions": 7, "other": 0 });
        damaged(lease(json!({ Mark::KEY: mark }), spec), FIELDS)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_annotation_keeps_its_text_and_what_it_reads_it_can_write(text in any_mark_text()) {
        let annotation = Annotation::<Mark>::parse(text.clone());
        prop_assert_eq!(annotation.text(), text);
        if let Some(mark) = annotation.content() {
            let again = Annotation::<Mark>::parse(Annotation::new(mark.clone()).text().into());
            prop_assert_eq!(again.content(), Some(mark));
        }
    }

    #[test]
    fn any_json_is_refused_or_survives_a_round_trip(json in any_lease()) {
        if let Ok(record) = Record::from_json(json) {
            let written = record.to_json("ns", "lease");
            let again = Record::from_json(written.clone()).unwrap();
            prop_assert_eq!(again.to_json("ns", "lease"), written);
            prop_assert_eq!(Record { foreign: None, ..again }, Record { foreign: None, ..record });
        }
    }

    #[test]
    fn no_record_makes_a_candidate_panic_spin_or_write_an_invalid_lease(leases in proptest::collection::vec(any_lease(), 1..3)) {
        let mut machine = Machine::new(MachineSettings::new("me".into(), Timings::default(), 0));
        let (mut instant, mut actions) = (Instant::default(), Vec::new());
        let mut feed = |input, actions: &mut Vec<Action>| {
            machine.handle(Now { instant, wall: WallTime(0) }, input, actions);
            let wake = machine.next_wake().expect("a standby always has an alarm");
            assert!(wake > instant);
            instant = wake;
        };
        feed(Input::Ready(true), &mut actions);
        for record in leases.into_iter().flat_map(Record::from_stored_json) {
            let read = actions.iter().rev().find_map(|action| match action {
                Action::Send(id, Request::Get, _) => Some(*id),
                _ => None,
            });
            feed(Input::Reply(read.unwrap(), Reply::Found(record)), &mut actions);
            (0..30).for_each(|_| feed(Input::Tick, &mut actions));
        }
        for action in actions {
            if let Action::Send(_, Request::Update(Record { spec, .. }), _) = action && spec.holder == Some("me".into()) {
                prop_assert!(spec.duration_seconds == Some(15) && (0..i32::MAX).contains(&spec.transitions.unwrap()));
            }
        }
    }

    #[test]
    fn a_timestamp_has_six_fractional_digits_whatever_the_clock_says(
        micros in prop_oneof![any::<i64>(), (0..4_000_000_000i64).prop_map(|seconds| seconds * 1_000_000)],
    ) {
        let stamp = Timestamp::from(WallTime(micros));
        let shape: String = stamp.as_str().chars().map(|it| if it.is_ascii_digit() { '0' } else { it }).collect();
        prop_assert_eq!(shape, "0000-00-00T00:00:00.000000Z");
        prop_assert!(!(0..4_000_000_000_000_000).contains(&micros) || stamp.wall_time() == Some(WallTime(micros)));
    }
}
