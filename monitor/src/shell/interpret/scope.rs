//! What a subshell copies: variables, functions and the working directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use brush_parser::ast::FunctionBody;

use super::{Shell, Status};
use crate::shell::{UNKNOWN, is_among};

/// Beyond this many variables, new ones are not followed: each subshell may copy them all.
const MAX_VARIABLES: usize = 256;

/// Why the commands that follow are skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Jump {
    Break,
    Continue,
    Return,
    Exit,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Variable {
    /// None if it is unset, one for a scalar, more for an array.
    pub values: Rc<[String]>,
    pub exported: bool,
}

/// Variables as they were before something hid them.
type Hidden = Vec<(String, Option<Variable>)>;

#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// As `$PWD` shows it, links and all. `None` if it is not known.
    pub cwd: Option<Rc<Path>>,
    /// What `pushd` has saved.
    pub directories: Rc<Vec<Option<Rc<Path>>>>,
    /// Those that the command has set or unset.
    pub variables: Rc<BTreeMap<Rc<str>, Variable>>,
    /// `$0`, `$1` and so on.
    pub arguments: Rc<[String]>,
    pub functions: Rc<BTreeMap<Rc<str>, Rc<FunctionBody>>>,
    /// The functions that are running, each with the variables that its `local`s hide.
    pub calls: Vec<(Rc<str>, Hidden)>,
    pub dotglob: bool,
    pub globstar: bool,
    pub nullglob: bool,
    pub noglob: bool,
    pub jump: Option<Jump>,
}

impl Scope {
    pub(crate) fn new(cwd: &Path) -> Self {
        let cwd = cwd.is_absolute().then(|| cwd.into());
        Self { cwd, arguments: ["bash".into()].into(), ..Self::default() }
    }

    /// Puts a variable back as it was.
    pub(crate) fn restore(&mut self, name: &str, old: Option<Variable>) {
        let variables = Rc::make_mut(&mut self.variables);
        match old {
            Some(old) => variables.insert(name.into(), old),
            None => variables.remove(name),
        };
    }

    /// What holds after either this way through the script or the `other`.
    pub(crate) fn merge(mut self, other: Self) -> Self {
        match (self.jump, other.jump) {
            (Some(_), None) | (Some(Jump::Exit), _) => return other,
            (None, Some(_)) | (_, Some(Jump::Exit)) => return self,
            _ => {}
        }
        if self.cwd != other.cwd {
            self.cwd = None;
        }
        if self.arguments != other.arguments {
            self.arguments = [UNKNOWN.into(), UNKNOWN.into()].into();
        }
        if !Rc::ptr_eq(&self.variables, &other.variables) {
            let ours = self.variables.clone();
            for (name, variable) in ours.iter().chain(other.variables.iter()) {
                if ours.get(name) != other.variables.get(name) {
                    let unknown = Variable { values: [UNKNOWN.into()].into(), ..*variable };
                    self.restore(name, Some(unknown));
                }
            }
        }
        self
    }
}

/// Whether `text` can name a variable.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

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
            self.found.opaque = true;
            return;
        }
        let exported =
            export || old.map_or_else(|| (self.environment)(name).is_some(), |old| old.exported);
        self.scope.restore(name, Some(Variable { values: values.into(), exported }));
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) {
        self.set_values(name, vec![value.to_owned()], false);
    }

    pub(crate) fn cwd_text(&self) -> String {
        self.scope.cwd.as_deref().and_then(Path::to_str).unwrap_or(UNKNOWN).to_owned()
    }

    /// Makes `directory` the working directory of the current scope, as a tool's `-C` does.
    pub(crate) fn enter(&mut self, directory: &str) {
        self.scope.cwd = self.locate(directory, true).map(PathBuf::into);
    }

    /// Follows `text` in a new shell, whose `$0` and further arguments are `arguments`.
    pub(crate) fn child_shell(&mut self, text: &str, arguments: &[String]) -> Status {
        self.subshell(|shell| {
            let mut variables = (*shell.scope.variables).clone();
            variables.values_mut().filter(|it| !it.exported).for_each(|it| it.values = [].into());
            variables.remove("IFS");
            shell.scope = Scope {
                cwd: shell.scope.cwd.take(),
                variables: variables.into(),
                arguments: arguments.into(),
                ..Scope::default()
            };
            shell.nested(|shell| shell.script(text))
        })
    }
}
