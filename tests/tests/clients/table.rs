//! The manual's table of what works for each client says just what these tests try.

use std::env;
use std::process::Command;

use agentwatch_tests::{Client, Value};

const MANUAL: &str = include_str!("../../../docs/clients.md");

/// Each row, and the module of its tests.
const ROWS: [(&str, &str); 10] = [
    ("An ordinary session raises no alert", "idle::no_alert_in_an_empty_home_or_a_used_one"),
    ("A harness edit is refused, and each write is tied to its call", "matrix::unsandboxed_root"),
    ("The same from a subdirectory", "matrix::unsandboxed_subdirectory"),
    ("The same in its own sandbox", "matrix::sandboxed_root"),
    ("The same with zsh", "matrix::zsh"),
    ("`undo` takes one call back", "undo::removed_files_come_back"),
    ("Attaching", "attach::only_the_client_becomes_a_session"),
    ("A directory that you give it", "added_dirs::only_the_added_directory_is_allowed"),
    ("Your MCP server", "mcp::it_keeps_its_log_and_its_writes_are_tied"),
    ("Registered twice, recorded once", "twice::each_call_is_recorded_once"),
];

/// The cells of a row, for [`Client::ALL`] and then Cursor.
fn cells(row: &str) -> Vec<&'static str> {
    let line = MANUAL.lines().find_map(|line| line.strip_prefix(&format!("| {row} |")));
    line.expect(row).split_terminator('|').map(str::trim).collect()
}

#[test]
fn each_cell_has_its_tests() {
    let tests = Command::new(env::current_exe().unwrap()).arg("--list").output().unwrap().stdout;
    let tests = String::from_utf8(tests).unwrap();
    for (row, module) in ROWS {
        let tried = |name: &str| match ["pty", "headless"]
            .map(|form| tests.contains(&format!("{module}::{name}_{form}:")))
        {
            [true, true] => "both",
            [true, false] => "terminal",
            [false, true] => "headless",
            [false, false] => "",
        };
        let expected = Client::ALL.map(Client::name).into_iter().chain(["cursor"]).map(tried);
        // Any other words say why there is no test.
        let claims = cells(row)
            .into_iter()
            .map(|it| if ["both", "terminal", "headless"].contains(&it) { it } else { "" });
        assert_eq!(Vec::from_iter(claims), Vec::from_iter(expected), "{row}");
    }
}

#[test]
fn the_versions_are_the_installed_ones() {
    let package: Value = include_str!("../../package.json").parse().unwrap();
    let installed = package["dependencies"].as_object().unwrap();
    for (client, stated) in Client::ALL.into_iter().zip(cells("Tested version")) {
        let (_, version) = installed.iter().find(|(name, _)| name.contains(client.name())).unwrap();
        assert_eq!(version, stated, "{client:?}");
    }
}
