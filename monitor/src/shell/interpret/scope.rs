//! What a subshell copies: variables, functions and the working directory.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use brush_parser::ast::FunctionBody;

use crate::shell::dialect::Dialect;
use crate::shell::text::UNKNOWN;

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

/// The values that variables had before `local` shadowed them.
type Shadowed = Vec<(String, Option<Variable>)>;

#[derive(Clone, Default)]
pub(crate) struct ShellScope {
    pub dialect: Dialect,
    /// As `$PWD` shows it, links and all. `None` if it is not known.
    pub cwd: Option<Rc<Path>>,
    /// What `pushd` has saved.
    pub directories: Rc<Vec<Option<Rc<Path>>>>,
    /// Those that the command has set or unset.
    pub variables: Rc<BTreeMap<Rc<str>, Variable>>,
    /// It has dropped the environment that it was given.
    pub cleared: bool,
    /// `$0`, `$1` and so on.
    pub arguments: Rc<[String]>,
    pub functions: Rc<BTreeMap<Rc<str>, Rc<FunctionBody>>>,
    /// The functions that are running, each with the variables that its `local`s hide.
    pub calls: Vec<(Rc<str>, Shadowed)>,
    pub dotglob: bool,
    pub globstar: bool,
    pub nullglob: bool,
    pub noglob: bool,
    /// zsh's options of these names.
    pub extendedglob: bool,
    pub shwordsplit: bool,
    /// The depth of the command whose output goes into a pipe.
    pub piped_at: Option<usize>,
    pub jump: Option<Jump>,
}

impl ShellScope {
    pub(crate) fn new(cwd: &Path, dialect: Dialect) -> Self {
        let cwd = cwd.is_absolute().then(|| cwd.into());
        Self { dialect, cwd, arguments: ["bash".into()].into(), ..Self::default() }
    }

    /// Restores a variable to `old`.
    pub(crate) fn restore(&mut self, name: &str, old: Option<Variable>) {
        let variables = Rc::make_mut(&mut self.variables);
        match old {
            Some(old) => variables.insert(name.into(), old),
            None => variables.remove(name),
        };
    }

    /// The scope after one of two branches, when it is not known which ran. What differs becomes
    /// unknown, and a branch that jumped away does not count.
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
