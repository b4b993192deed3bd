//! Reads and sets variables and the working directory, and starts child shells.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::scope::{ShellScope, Variable};
use super::{Shell, Status};
use crate::shell::dialect::Dialect;
use crate::shell::text::{UNKNOWN, is_among};

/// Beyond this many variables, new ones are not followed: each subshell may copy them all.
const MAX_VARIABLES: usize = 256;

impl Shell<'_> {
    /// A variable's values. `None` if neither the command nor the hook's environment says anything
    /// of it, though the agent's shell may still have it.
    pub(crate) fn values(&self, name: &str) -> Option<Rc<[String]>> {
        if let Some(variable) = self.scope.variables.get(name) {
            return Some(variable.values.clone());
        }
        let value = match name {
            "PWD" => self.cwd_text(),
            "IFS" => " \t\n".into(),
            _ if is_among(name, "OLDPWD RANDOM BASHPID PPID SECONDS _") => UNKNOWN.into(),
            _ => (self.environment)(name)?,
        };
        Some([value].into())
    }

    /// A variable's value, if it is set.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        self.values(name)?.first().cloned()
    }

    pub(crate) fn set_values(&mut self, name: &str, values: Vec<String>, export: bool) {
        let old = self.scope.variables.get(name);
        if old.is_none() && self.scope.variables.len() >= MAX_VARIABLES {
            self.analysis.opaque = true;
            return;
        }
        let exported =
            export || old.map_or_else(|| (self.environment)(name).is_some(), |old| old.exported);
        self.scope.restore(name, Some(Variable { values: values.into(), exported }));
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) {
        self.set_values(name, vec![value.to_owned()], false);
    }

    /// Drops every variable, as `env -i` does.
    pub(crate) fn clear_environment(&mut self) {
        (self.scope.variables, self.scope.cleared) = (Rc::default(), true);
    }

    pub(crate) fn cwd_text(&self) -> String {
        self.scope.cwd.as_deref().and_then(Path::to_str).unwrap_or(UNKNOWN).to_owned()
    }

    /// Makes `directory` the working directory of the current scope, as a tool's `-C` does.
    pub(crate) fn enter(&mut self, directory: &str) {
        self.scope.cwd = self.locate(directory, true).map(PathBuf::into);
    }

    /// Follows `text` in a new shell, whose `$0` and further arguments are `arguments`.
    pub(crate) fn child_shell(
        &mut self,
        dialect: Dialect,
        text: &str,
        arguments: &[String],
    ) -> Status {
        self.subshell(|shell| {
            let mut variables = (*shell.scope.variables).clone();
            variables.values_mut().filter(|it| !it.exported).for_each(|it| it.values = [].into());
            variables.remove("IFS");
            shell.scope = ShellScope {
                dialect,
                cwd: shell.scope.cwd.take(),
                variables: variables.into(),
                cleared: shell.scope.cleared,
                arguments: arguments.into(),
                ..ShellScope::default()
            };
            shell.nested(|shell| shell.script(text))
        })
    }
}
