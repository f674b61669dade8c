//! Work that fails or panics reaches the caller, and does not become a write storm.

use std::{sync::mpsc, time::Instant};

use kube_handover::{Error, Term};
use kube_handover_lab::{
    Judge, Requests,
    scene::{LONG, Scene, enter},
    seconds,
};

async fn fails(judge: Judge, term: Term) -> std::io::Result<()> {
    let _shift = enter(&judge, &term);
    Err(std::io::Error::other("no disk"))
}

async fn panics(judge: Judge, term: Term) {
    let _shift = enter(&judge, &term);
    panic!("no disk");
}

#[tokio::test]
async fn an_error_is_returned_after_the_release() {
    let scene = Scene::new(LONG).await;
    let error = scene.candidate("a").run(fails).returned().await.unwrap_err();
    assert!(matches!(&error, Error::Work(cause) if cause.is::<std::io::Error>()), "{error:?}");
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn a_panic_is_returned_after_the_release() {
    let scene = Scene::new(LONG).await;
    let error = scene.candidate("a").run(panics).returned().await.unwrap_err();
    assert!(matches!(&error, Error::Panicked(message) if message == "no disk"), "{error:?}");
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn candidates_whose_work_always_panics_report_each_failure_and_back_off() {
    let scene = Scene::new(LONG).await;
    let (report, reports) = mpsc::channel();
    let began = Instant::now();
    let mut candidates = ["a", "b"].map(|name| {
        let report = report.clone();
        let on_failure = move |error: &Error| report.send(error.to_string()).unwrap();
        scene.candidate(name).with(|election| election.on_failure(on_failure)).run(panics)
    });
    // Each pauses for one second, then two, then four.
    scene.judge.started(6).await;
    assert!(began.elapsed() >= seconds(3));
    for candidate in &mut candidates {
        candidate.stop().await.unwrap();
        assert!(candidate.proxy.log(Requests::lease_writes()).len() < 20);
    }
    assert_eq!(reports.try_iter().filter(|report| report.contains("no disk")).count(), scene.workers().len());
}
