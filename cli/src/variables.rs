//! The flags of `run` and `release-after` as `KUBE_HANDOVER_*` variables, whichever flags those have.

use std::{env, ffi::OsStr, sync::OnceLock};

use clap::{
    Arg, ArgAction, Command,
    builder::BoolishValueParser,
    error::{ContextKind, ContextValue},
};

const WRAPPERS: [&str; 2] = ["run", "release-after"];
const HELP: &str = "Each flag can also come from a variable, such as KUBE_HANDOVER_LEASE_DURATION for --lease-duration.\n\
                    That of --identity is KUBE_HANDOVER_IDENTITY_NAME.";

/// Each flag, and its variable.
static NAMES: OnceLock<Vec<(String, String)>> = OnceLock::new();

/// Makes the wrappers read their variables, and their switches take `=false`.
pub fn read_by(root: Command) -> Command {
    read_those(root, is_set)
}

fn read_those(root: Command, is_set: fn(&str) -> bool) -> Command {
    NAMES.get_or_init(|| {
        let wrappers = root.get_subcommands().filter(|command| is_wrapper(command));
        let flags = wrappers.flat_map(Command::get_arguments).chain(root.get_arguments());
        flags.filter_map(|flag| Some((flag.get_long()?.to_owned(), variable(flag)?))).collect()
    });
    // A subcommand's own copy takes the place of a global flag, so other commands read no variable.
    let globals: Vec<_> = root
        .get_arguments()
        .filter(|flag| flag.is_global_set() && variable(flag).is_some())
        .cloned()
        .collect();
    root.mut_subcommands(|command| {
        if !is_wrapper(&command) {
            return command;
        }
        let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        command
            .args(&globals)
            .mut_args(|flag| with_variable(flag, is_set))
            .after_help(format!("{HELP}\n{examples}"))
    })
}

/// Whether it is a setting of this wrapper, which a wrapper inside it must not inherit.
pub fn is_setting(name: &OsStr) -> bool {
    names().any(|(_, variable)| name == variable.as_str())
}

/// Names the variable in an error about its flag, which is nowhere on the command line.
pub fn explain(mut error: clap::Error) -> clap::Error {
    let Some(ContextValue::String(about)) = error.get(ContextKind::InvalidArg) else { return error };
    let flag = about.trim_start_matches('-').split([' ', '=', '[']).next();
    if let Some((_, variable)) =
        names().find(|(long, variable)| Some(long.as_str()) == flag && is_set(variable))
    {
        let tip = format!("{variable} is set, and gives this flag its value unless the command line does");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn names() -> impl Iterator<Item = &'static (String, String)> {
    NAMES.get().into_iter().flatten()
}

fn is_wrapper(command: &Command) -> bool {
    WRAPPERS.contains(&command.get_name())
}

/// A chart renders a value that is not set as an empty variable.
fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// A flag's variable. `None` for a logging flag, which has one in every command, and whose variable COMMAND inherits.
fn variable(flag: &Arg) -> Option<String> {
    flag.get_long().filter(|_| flag.get_env().is_none()).map(name_for)
}

/// The variable that stands for a wrapper's flag.
pub fn name_for(flag: &str) -> String {
    // `KUBE_HANDOVER_IDENTITY` is what `run` tells its COMMAND.
    let name = if flag == "identity" { "identity-name" } else { flag };
    format!("KUBE_HANDOVER_{}", name.to_uppercase().replace('-', "_"))
}

fn with_variable(mut flag: Arg, is_set: fn(&str) -> bool) -> Arg {
    if matches!(flag.get_action(), ArgAction::SetTrue) {
        flag = flag.action(ArgAction::Set).value_parser(BoolishValueParser::new()).value_name("BOOL");
        flag = flag.num_args(0..=1).require_equals(true).default_missing_value("true").default_value("false");
        flag = flag.hide_default_value(true).hide_possible_values(true);
    }
    let known = names().find(|(long, _)| Some(long.as_str()) == flag.get_long());
    let Some((_, variable)) = known.filter(|(_, variable)| is_set(variable)) else { return flag };
    // A URL can have a comma in it, and no space. JSON can have both, so its variable holds one probe.
    let is_json = flag.get_value_names().is_some_and(|names| names == ["PROBE"]);
    let separator = (matches!(flag.get_action(), ArgAction::Append) && !is_json).then_some(' ');
    flag.env(variable.as_str()).hide_env(true).value_delimiter(separator)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_of_the_wrappers_has_a_variable_and_takes_a_value() {
        let mut root = read_those(crate::Cli::command(), |_| true);
        root.build();
        for wrapper in WRAPPERS {
            let flags = root.find_subcommand(wrapper).unwrap().get_arguments();
            let flags: Vec<_> =
                flags.filter(|flag| flag.get_long().is_some_and(|long| long != "help")).collect();
            assert!(flags.iter().any(|flag| flag.get_long() == Some("namespace")));
            for flag in flags {
                let name = flag.get_long().unwrap().replace("identity", "identity-name");
                let expected = format!("KUBE_HANDOVER_{}", name.to_uppercase().replace('-', "_"));
                assert_eq!(flag.get_env(), Some(expected.as_ref()), "{wrapper}");
                assert!(flag.get_action().takes_values(), "{wrapper} --{name}=false");
            }
        }
        let mut others = root.find_subcommand("status").unwrap().get_arguments();
        assert!(others.all(|flag| flag.get_env().is_none_or(|variable| !is_setting(variable))));
    }

    #[test]
    fn no_variable_is_an_output_or_one_that_kubernetes_sets_for_a_service() {
        read_by(crate::Cli::command());
        assert!(
            is_setting("KUBE_HANDOVER_LEASE".as_ref()) && !is_setting("KUBE_HANDOVER_LOG_LEVEL".as_ref())
        );
        for (_, variable) in names() {
            assert!(
                !["IDENTITY", "TOKEN", "SHARD", "SHARD_COUNT"]
                    .map(|it| format!("KUBE_HANDOVER_{it}"))
                    .contains(variable)
            );
            let is_link =
                variable.ends_with("_SERVICE_HOST") || variable.split('_').any(|word| word == "PORT");
            assert!(!is_link, "a Service named kube-handover, or kube-handover-*, sets {variable}");
        }
    }
}
