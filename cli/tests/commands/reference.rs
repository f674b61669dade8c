//! docs/reference.md has the commands and flags that `--help` shows, and no others.

use std::collections::BTreeSet;

use kube_handover_lab::{command, commands::*};

const PAGE: &str = include_str!("../../../docs/reference.md");

type Names = BTreeSet<String>;

#[tokio::test]
async fn it_lists_every_command_and_no_other() {
    let listed = command_sections().map(|(name, _)| name.to_owned()).collect();
    assert_same("the commands", &listed, &commands_in_help(&help(&[]).await));
}

#[tokio::test]
async fn it_lists_every_flag_under_its_command_and_no_other() {
    let common = flags_in_help(&help(&[]).await);
    assert_same("the common flags", &flags_in_tables(section("Common flags")), &common);
    for (name, text) in command_sections() {
        let own = &flags_in_help(&help(&[name]).await) - &common;
        assert_same(&format!("the flags of {name}"), &flags_in_tables(text), &own);
    }
}

#[tokio::test]
async fn its_prose_names_only_flags_that_exist() {
    let root = help(&[]).await;
    let mut existing = flags_in_help(&root);
    for name in commands_in_help(&root) {
        existing.extend(flags_in_help(&help(&[&name]).await));
    }
    let named: Names = flags_in(PAGE).filter(|flag| flag.starts_with("--")).collect();
    assert!(named.contains("--lease"));
    assert_eq!(&named - &existing, Names::new(), "the reference names flags that no command has");
}

#[track_caller]
fn assert_same(what: &str, listed: &Names, existing: &Names) {
    let (missing, invented) = (existing - listed, listed - existing);
    assert!(listed == existing, "of {what}, the reference lacks {missing:?} and invents {invented:?}");
}

/// The text under a heading of the second level.
fn section(heading: &str) -> &'static str {
    let text = PAGE.split("\n## ").find_map(|text| text.strip_prefix(heading)?.strip_prefix('\n'));
    text.unwrap_or_else(|| panic!("the reference has no section {heading:?}"))
}

/// Each command's name, and the text under it.
fn command_sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    section("Commands").split("\n### ").skip(1).map(|text| text.split_once('\n').unwrap())
}

/// A flag counts as listed only in the first cell of a row.
fn flags_in_tables(text: &str) -> Names {
    let first_cells = text.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    first_cells.flat_map(flags_in).collect()
}

async fn help(subcommand: &[&str]) -> String {
    exits(0, command(executable()).args(subcommand).arg("--help")).await.stdout()
}

/// Without `help`, which clap adds.
fn commands_in_help(help: &str) -> Names {
    let rows = help.split_once("\nCommands:\n").unwrap().1.lines().take_while(|row| !row.is_empty());
    let names = rows.filter_map(|row| row.split_whitespace().next());
    names.filter(|name| *name != "help").map(str::to_owned).collect()
}

/// clap indents a short flag by two spaces and a lone long one by six, and puts two or more before the description.
fn flags_in_help(help: &str) -> Names {
    let rows = help.lines().filter(|row| row.starts_with("  -") || row.starts_with("      --"));
    rows.filter_map(|row| row.trim_start().split("  ").next()).flat_map(flags_in).collect()
}

/// The words that look like `-n` or `--namespace`.
fn flags_in(text: &str) -> impl Iterator<Item = String> {
    let is_flag = |word: &&str| {
        let name = word.strip_prefix("--").or_else(|| word.strip_prefix('-'));
        name.is_some_and(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()))
    };
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(is_flag).map(str::to_owned)
}
