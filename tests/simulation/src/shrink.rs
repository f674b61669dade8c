//! Makes a scenario as plain as it can be while it still shows something.

use std::time::Duration;

use kube_handover_proto::Timings;

use crate::scenario::*;

pub fn shrink(mut scenario: Scenario, still_shows: impl Fn(&Scenario) -> bool) -> Scenario {
    while let Some(plainer) =
        plainer(&scenario).into_iter().find(|plainer| *plainer != scenario && still_shows(plainer))
    {
        scenario = plainer;
    }
    scenario
}

/// Each differs in one respect, and always in the same direction, so shrinking ends.
fn plainer(scenario: &Scenario) -> Vec<Scenario> {
    let mut variants = Vec::new();
    let mut vary = |change: &dyn Fn(&mut Scenario)| {
        variants.push(scenario.clone());
        variants.last_mut().into_iter().for_each(change);
    };
    for index in (0..scenario.script.len()).rev() {
        vary(&|scenario| _ = scenario.script.remove(index));
    }
    vary(&|scenario| scenario.found = Found::Nothing);
    vary(&|scenario| scenario.latency = ms(2));
    vary(&|scenario| scenario.nodes.iter_mut().for_each(|node| node.timings = Timings::default()));
    let plain = Node::ours(Duration::ZERO);
    for id in 0..scenario.nodes.len() {
        let mut vary = |change: &dyn Fn(&mut Node)| vary(&|scenario| change(&mut scenario.nodes[id]));
        vary(&|node| node.starts = None);
        vary(&|node| node.starts = node.starts.map(rounder));
        vary(&|node| node.restart = plain.restart);
        vary(&|node| node.work = plain.work);
        vary(&|node| node.work.hooked = false);
        vary(&|node| node.work.settles = Duration::ZERO);
        vary(&|node| node.fast_permille = 0);
        vary(&|node| node.uptime = plain.uptime);
        vary(&|node| node.may_watch = true);
        vary(&|node| node.probed = node.revision.is_some());
        vary(&|node| node.revision = None);
        vary(&|node| node.once = false);
        vary(&|node| node.pod = None);
        vary(&|node| node.container = plain.container);
        vary(&|node| node.release = plain.release);
    }
    for index in 0..scenario.script.len() {
        vary(&|scenario| scenario.script[index].0 = rounder(scenario.script[index].0));
        vary(&|scenario| {
            scenario.script[index..].iter_mut().for_each(|(at, _)| *at = at.saturating_sub(secs(2)))
        });
        let mut vary = |change: &dyn Fn(&mut Weather)| {
            vary(&|scenario| {
                if let Act::Network(_, weather) = &mut scenario.script[index].1 {
                    change(weather);
                }
            })
        };
        vary(&|weather| weather.percent = 100);
        vary(&|weather| weather.lasting = rounder(weather.lasting));
        vary(&|weather| weather.lasting = ms(weather.lasting.as_millis() as u64 / 2));
    }
    variants
}

/// With its last digit that is not zero set to zero.
fn rounder(span: Duration) -> Duration {
    let millis = span.as_millis() as u64;
    let unit = [10, 100, 1000].into_iter().find(|unit| !millis.is_multiple_of(*unit));
    ms(unit.map_or(millis, |unit| millis - millis % unit))
}
