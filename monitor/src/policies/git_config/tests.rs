use std::process::Command;

use super::*;

const BEFORE: &str = "[core]\n\tbare = false\n\thooksPath = .husky/_\n";

fn repaired(now: &str) -> Option<(String, Vec<String>)> {
    let Repair { text, keys } = repair(BEFORE.as_bytes(), now.as_bytes())?;
    Some((String::from_utf8(text).unwrap(), keys))
}

#[test]
fn other_settings_may_change() {
    assert_eq!(repaired(&format!("{BEFORE}[remote \"o\"]\n\turl = x\n")), None);
    assert_eq!(repaired("[CORE] hookspath = \".husky\"/\\\n_ # the same\r\n"), None);
}

#[test]
fn a_new_program_goes_and_the_rest_stays() {
    let now = format!("{BEFORE}\tfsmonitor = ./x\n[user]\n\tname = a\n");
    let expected = (format!("{BEFORE}[user]\n\tname = a\n"), vec!["core.fsmonitor".into()]);
    assert_eq!(repaired(&now), Some(expected));
}

#[test]
fn a_program_that_was_changed_or_removed_comes_back() {
    for now in ["[core]\nhooksPath = /dev/null\n[a]\nb = c", "[a]\nb = c\n", "[a]\nb = c\\"] {
        let (text, keys) = repaired(now).unwrap();
        assert_eq!(keys, ["core.hookspath"]);
        assert!(repaired(&text).is_none() && text.contains("b = c"), "{text}");
    }
}

#[test]
fn a_file_that_git_cannot_read_comes_back_whole() {
    assert_eq!(repaired("[core\n"), Some((BEFORE.into(), Vec::new())));
}

#[test]
fn random_texts_are_read_as_git_reads_them() {
    let pieces = [
        "[core]",
        "[A.b]",
        "[a \"B\\\"c\"]",
        "\n",
        "\n",
        "\r\n",
        "\nkey",
        "\nKey-2 = ",
        "\nk=",
        " ",
        "\"",
        "\\\n",
        "\\n",
        "\\",
        "#",
        ";",
        "word",
        "[",
        "=",
    ];
    let (mut rng, file) = (fastrand::Rng::with_seed(1), tempfile::NamedTempFile::new().unwrap());
    let mut valid = 0;
    for _ in 0..300 {
        let text: String = (0..rng.usize(..8)).map(|_| rng.choice(pieces).unwrap()).collect();
        let text = format!("[s]\nfirst = {text}");
        std::fs::write(&file, &text).unwrap();
        let git =
            Command::new("git").args(["config", "-lz", "-f"]).arg(file.path()).output().unwrap();
        let listed = String::from_utf8(git.stdout).unwrap();
        let pair = |it: &str| {
            it.split_once('\n').map_or(format!("{it}=true"), |(k, v)| format!("{k}={v}"))
        };
        let theirs =
            git.status.success().then(|| Vec::from_iter(listed.split_terminator('\0').map(pair)));
        let ours = parse(text.as_bytes())
            .map(|all| Vec::from_iter(all.iter().map(|it| format!("{}={}", it.key(), it.value()))));
        assert_eq!(ours, theirs, "{text:?}");
        valid += usize::from(ours.is_some());
    }
    assert!(valid > 100);
}
