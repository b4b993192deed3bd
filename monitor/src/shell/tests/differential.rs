//! Runs harmless commands, and compares what they change with what was predicted.

use std::path::Path;

use super::{Project, commands};
use crate::shell::quote;

#[test]
#[ignore = "slow: runs each command"]
fn predictions_match_what_commands_do() {
    compare_all("bash", commands(include_str!("commands.txt")), 150);
}

#[test]
#[ignore = "slow: runs each command"]
fn predictions_match_what_commands_do_in_zsh() {
    compare_all("zsh", commands(include_str!("zsh.txt")), 90);
}

/// Here the dialect is certain, so no second reading as bash can make up for a miss.
#[test]
#[ignore = "slow: runs each command"]
fn predictions_match_what_commands_do_in_an_explicit_zsh() {
    let all = commands(include_str!("zsh.txt"));
    compare_all("bash", all.map(|command| format!("zsh -c {}", quote(&command))), 90);
}

/// At least `least` of the commands must change a protected file.
fn compare_all(shell: &'static str, templates: impl Iterator<Item = String>, least: usize) {
    let (mut total, mut changing) = (0, 0);
    let (mut wrong, mut missed) = (Vec::new(), Vec::new());
    for template in templates {
        for (parent, name) in [(".claude", "hooks"), ("src", "lib")] {
            let command = (template.replace("@F", "@D/gate.sh").replace("@D", "@P/@N"))
                .replace("@P", parent)
                .replace("@N", name);
            let project = Project::in_shell(shell);
            let opaque = project.analyse(&command).opaque;
            let (predicted, changed) = project.compare(&command);
            total += 1;
            changing += usize::from(changed);
            if predicted && !changed || changed && !predicted && !opaque {
                wrong.push(command);
            } else if changed && !predicted {
                missed.push(command);
            }
        }
    }
    let caught = changing - missed.len();
    println!("{total} commands, {changing} change a protected file, {caught} caught: {missed:#?}");
    assert!(wrong.is_empty(), "refused in vain, or missed without being opaque: {wrong:#?}");
    assert!(changing >= least && caught * 100 >= changing * 95);
}

#[test]
fn the_field_cases_that_name_the_harness_are_seen() {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data");
    let mut project = Project::empty();
    assert!(project.run(&format!("sh '{}/fixture.sh' .", data.display())));
    project.root.push("wt");
    for line in std::fs::read_to_string(data.join("cases.jsonl")).unwrap().lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let paths = project.predict(case["command"].as_str().unwrap());
        let seen =
            paths.iter().any(|path| path.starts_with(".claude") || path == "agentwatch.toml");
        assert!(case["gate"] == "any" || seen == (case["gate"] == "deny"), "{line}: {paths:?}");
    }
}
