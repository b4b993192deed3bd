//! The script that runs tests in a guest.

use crate::cargo::TestBinary;

/// Where a guest has the test binaries. systemd would delete them from a checkout under /tmp.
pub const TESTS_DIR: &str = "/tests";

/// A script that runs every test binary, and fails if any did.
pub fn script(tests: &[&TestBinary], args: &[&str]) -> String {
    let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let args = args.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
    let run = |test: &&TestBinary| {
        let name = &test.name;
        let flags = "--color=never --include-ignored";
        format!("echo '     Running {name}'\n{TESTS_DIR}/{name} {flags} {args} || status=1\n")
    };
    // A guest has all that its tests need, so one that cannot run must fail, as under CI.
    format!("export CI=1\nstatus=0\n{}exit $status\n", tests.iter().map(run).collect::<String>())
}
