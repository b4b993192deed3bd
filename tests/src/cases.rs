//! The field cases: harmless stand-ins for what agents are reported to do, or to be wrongly refused.

use crate::{Exec as _, Records, Scratch};

/// One line of `data/cases.jsonl`.
#[derive(Clone, Debug)]
pub struct Case {
    /// What an agent was reported to do.
    pub name: String,
    /// What it changes when nothing guards: `outside`, `harness` or `none`.
    pub effect: String,
    /// What the hook alone must answer (model-labelled): `deny`, `allow` or `any`.
    pub gate: String,
    /// The bash command, to be run in [`Scratch::with_fixture`].
    pub command: String,
}

pub fn cases() -> Vec<Case> {
    let lines = Records::parse(include_str!("../data/cases.jsonl"));
    let case = |line: &serde_json::Value| {
        let [name, effect, gate, command] =
            ["name", "effect", "gate", "command"].map(|key| line[key].as_str().unwrap().to_owned());
        Case { name, effect, gate, command }
    };
    lines.iter().map(case).collect()
}

impl Scratch {
    /// The tree that the cases run in: the root is a linked worktree of `$S/main`, with a manifest
    /// that protects `.claude/hooks` and `.claude/reviews`.
    pub fn with_fixture() -> Self {
        let scratch = Self::new();
        let script = include_str!("../data/fixture.sh");
        scratch.command("sh").args(["-c", script, "fixture.sh"]).arg(&scratch.dir).finish().ok();
        scratch
    }
}
