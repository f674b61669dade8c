//! Timeouts that fit the pod's grace period.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::{items, named, wrapper::Wrapper};

const DEFAULT_GRACE_SECONDS: u64 = 30;
/// Kept from the drain, for a slow API server.
const RELEASE_SECONDS: u64 = 3;
const USUAL_STOP_SECONDS: u64 = 1;

pub fn fit(pod: &Value, container: &Value, wrapper: &mut Wrapper) -> anyhow::Result<()> {
    let grace = match &pod["terminationGracePeriodSeconds"] {
        Value::Null => DEFAULT_GRACE_SECONDS,
        seconds => whole(seconds).context("its terminationGracePeriodSeconds is not a number of seconds")?,
    };
    let counted = hook_seconds(&container["lifecycle"]["preStop"]);
    let hook = counted.unwrap_or_else(|| {
        tracing::warn!(
            reason = "prestop_not_counted",
            "cannot tell how long the preStop hook takes; lower --drain-timeout and --release-timeout in the output by that much"
        );
        0
    });
    let left = grace.saturating_sub(hook).min(u32::MAX.into());
    let spent =
        if hook == 0 { String::new() } else { format!(", of which the preStop hook sleeps {hook}s,") };
    ensure!(
        left > RELEASE_SECONDS,
        "a grace period of {grace}s{spent} leaves no time to stop and release; raise terminationGracePeriodSeconds to at least {}",
        hook.saturating_add(RELEASE_SECONDS + USUAL_STOP_SECONDS)
    );
    for (flag, variable, seconds) in [
        ("drain-timeout", "KUBE_HANDOVER_DRAIN_TIMEOUT", left - RELEASE_SECONDS),
        ("release-timeout", "KUBE_HANDOVER_RELEASE_TIMEOUT", left - USUAL_STOP_SECONDS),
    ] {
        // A flag is our own from an earlier run, unless the warning above has had it lowered.
        let chosen = match wrapper.flag(flag) {
            Some(value) => counted.is_none().then_some(value),
            None => named(&container["env"], variable).and_then(|it| it["value"].as_str()),
        };
        let chosen = chosen.and_then(|value| crate::duration::parse(value).ok());
        if chosen.is_none_or(|chosen| chosen > Duration::from_secs(seconds)) {
            wrapper.set(flag, &format!("{seconds}s"));
        }
    }
    Ok(())
}

/// Known only for no hook, and for one that does nothing but sleep.
fn hook_seconds(hook: &Value) -> Option<u64> {
    if hook.is_null() {
        return Some(0);
    }
    let command = items(&hook["exec"]["command"]).iter().filter_map(Value::as_str);
    let words = Vec::from_iter(command.flat_map(str::split_whitespace));
    match words.as_slice() {
        [sleep, time] | [_, "-c", sleep, time] if sleep.rsplit('/').next() == Some("sleep") => {
            let time = crate::duration::parse(time).or_else(|_| crate::duration::parse(&format!("{time}s")));
            Some(time.ok()?.as_secs_f64().ceil() as u64)
        }
        _ => whole(&hook["sleep"]["seconds"]),
    }
}

/// kubectl takes `30.0` too.
fn whole(number: &Value) -> Option<u64> {
    number.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
}
