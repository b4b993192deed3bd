//! Finds the programs that a command line starts, also behind wrappers such as `env` and `sh -c`.
//! Scripts on the disk are not read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::dialect::Dialect;
use super::interpret::{Shell, StartedProgram};
use super::text::is_known;

/// A process's environment.
pub(crate) type Environment = BTreeMap<String, String>;

/// A program in command position.
pub(crate) struct Started {
    /// The program and its arguments. One that only running the command could tell is empty.
    pub words: Vec<String>,
    pub cwd: PathBuf,
    pub environment: Environment,
}

/// What `command` starts when it runs in `cwd`, wrappers included, in order.
pub(crate) fn started(command: &[String], cwd: &Path, environment: &Environment) -> Vec<Started> {
    let variable = |name: &str| environment.get(name).cloned();
    let mut shell = Shell::new(cwd, Dialect::Bash, &variable);
    shell.started = Some(Vec::new());
    shell.run(command);
    let complete = |StartedProgram { words, scope }| {
        let mut environment = if scope.cleared { Environment::new() } else { environment.clone() };
        for (name, variable) in scope.variables.iter() {
            match variable.values.first().filter(|it| variable.exported && is_known(it)) {
                Some(value) => environment.insert(name.to_string(), value.clone()),
                None => environment.remove(&**name),
            };
        }
        let known = |word: String| if is_known(&word) { word } else { String::new() };
        let cwd = scope.cwd.as_deref().unwrap_or(cwd).to_owned();
        Started { words: words.into_iter().map(known).collect(), cwd, environment }
    };
    shell.started.into_iter().flatten().map(complete).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tool(command: &[&str]) -> Option<Started> {
        let command: Vec<_> = command.iter().map(ToString::to_string).collect();
        let environment = [("A".into(), "1".into()), ("B".into(), "2".into())].into();
        started(&command, "/".as_ref(), &environment).into_iter().find(|it| it.words[0] == "tool")
    }

    #[test]
    fn only_command_position_counts() {
        for command in [
            &["tool", "x"][..],
            &["/usr/bin/env", "C=3", "nice", "-n", "5", "npx", "-y", "tool", "x"],
            &["bash", "-lc", "make && exec tool 'x' 2>&1 | tee log"],
            &["sh", "-c", "\"$@\"", "sh", "timeout", "5", "tool", "x"],
        ] {
            assert_eq!(tool(command).unwrap().words, ["tool", "x"], "{command:?}");
        }
        for command in
            [&["echo", "tool"][..], &["sh", "-c", "git add tool # tool"], &["sh", "tool"]]
        {
            assert!(tool(command).is_none(), "{command:?}");
        }
    }

    #[test]
    fn wrappers_change_the_directory_and_the_environment() {
        let names = |command| tool(command).unwrap().environment.into_keys().collect::<String>();
        assert_eq!(names(&["env", "-u", "A", "C=3", "tool"]), "BC");
        assert_eq!(names(&["env", "-i", "C=3", "sh", "-c", "D=4; E=5 tool"]), "CE");
        assert_eq!(tool(&["sh", "-c", "cd /usr; tool"]).unwrap().cwd, Path::new("/usr"));
    }
}
