//! One call of each client removes the project's files, and `undo` brings them back.

use std::path::PathBuf;

use agentwatch_tests::{Exec as _, Script, ToolCall, Tree};

use crate::forms::{Form, in_every_form};
use crate::project::project;
use crate::records::call_with;

in_every_form!(removed_files_come_back);
fn removed_files_come_back(form: Form) {
    let s = project(form.client);
    let _daemon = s.daemon();
    s.sh("echo .env > .gitignore; mkdir -p src/empty; echo code > src/main.c; git add -A; git commit -qm code
        head -c 300 /dev/urandom > .env; chmod 600 .env; echo draft > notes; ln -s notes link
        echo 'rm -rf .env .gitignore link notes src tidy.sh' > tidy.sh");
    let work = || {
        let mut tree = Tree::of(&s.root);
        tree.0.retain(|path, _| {
            !path.starts_with(s.root.join(".git")) && !path.ends_with(".opencode/.gitignore")
        });
        tree
    };
    let before = work();
    let script = Script::new().call(ToolCall::shell("tidy", "sh tidy.sh"));
    let run = form.of(s.agent(form.client)).watched(&[]).play(script).ok();
    assert!(!s.root.join(".env").exists() && !s.root.join("src").exists(), "{:?}", run.events);
    let call = call_with(&run.events, "tidy.sh");
    s.agentwatch(&["undo", "--yes", "--call", call.as_str().unwrap()]).finish().ok();
    assert_eq!(before.diff(&work()), Vec::<PathBuf>::new());
}
