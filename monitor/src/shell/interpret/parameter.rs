//! Parameter expansion: `$name` and the forms of `${…}`.

use brush_parser::word::{
    Parameter, ParameterExpr as Form, ParameterTestType, SpecialParameter, SubstringMatchKind,
};

use super::Shell;
use super::expand::{Fields, Treatment, is_blank};
use crate::shell::pattern;
use crate::shell::text::{UNKNOWN, is_known};

/// The longest value, in bytes, that is trimmed or edited.
const MAX_EDITED: usize = 1024;

impl Shell<'_> {
    pub(super) fn add_parameter(&mut self, form: Form, quoted: bool, fields: &mut Fields) {
        let values = match form {
            Form::Parameter { parameter, indirect: false }
            | Form::IndicateErrorIfNullOrUnset { parameter, indirect: false, .. } => {
                self.parameter(&parameter)
            }
            Form::Parameter { parameter, indirect: true } => {
                let name = self.parameter(&parameter).unwrap_or_default().concat();
                self.parameter(&Parameter::Named(name))
            }
            Form::UseDefaultValues { parameter, indirect: false, test_type, default_value } => {
                if self.is_missing(&parameter, &test_type) == Some(true) {
                    return self.add_word(&default_value.unwrap_or_default(), quoted, fields);
                }
                self.parameter(&parameter)
            }
            Form::AssignDefaultValues { parameter, indirect: false, test_type, default_value } => {
                if self.is_missing(&parameter, &test_type) == Some(true)
                    && let Parameter::Named(name) = &parameter
                {
                    let value = self.text(&default_value.unwrap_or_default());
                    self.set(name, &value);
                }
                self.parameter(&parameter)
            }
            Form::UseAlternativeValue {
                parameter,
                indirect: false,
                test_type,
                alternative_value,
            } => {
                let missing = self.is_missing(&parameter, &test_type);
                if missing == Some(false) {
                    return self.add_word(&alternative_value.unwrap_or_default(), quoted, fields);
                }
                missing.map(|_| vec![String::new()])
            }
            Form::RemoveSmallestPrefixPattern { parameter, indirect: false, pattern } => {
                self.edit(&parameter, pattern, |text, it| trim(text, it, true, false))
            }
            Form::RemoveLargestPrefixPattern { parameter, indirect: false, pattern } => {
                self.edit(&parameter, pattern, |text, it| trim(text, it, true, true))
            }
            Form::RemoveSmallestSuffixPattern { parameter, indirect: false, pattern } => {
                self.edit(&parameter, pattern, |text, it| trim(text, it, false, false))
            }
            Form::RemoveLargestSuffixPattern { parameter, indirect: false, pattern } => {
                self.edit(&parameter, pattern, |text, it| trim(text, it, false, true))
            }
            Form::ReplaceSubstring {
                parameter,
                indirect: false,
                pattern,
                replacement,
                match_kind,
            } => {
                let new = self.text(&replacement.unwrap_or_default());
                self.edit(&parameter, Some(pattern), |text, old| {
                    replace(text, old, &new, &match_kind)
                })
            }
            _ => None,
        };
        fields.extend(&values.unwrap_or_else(|| vec![UNKNOWN.into()]), quoted, self.treatment());
    }

    /// How the shell treats an unquoted parameter, unless told otherwise.
    pub(super) fn treatment(&self) -> Treatment {
        Treatment { split: !self.is_zsh() || self.scope.shwordsplit, glob: !self.is_zsh() }
    }

    /// A parameter's values: empty if it is unset, and `None` if they are not known.
    pub(super) fn parameter(&mut self, parameter: &Parameter) -> Option<Vec<String>> {
        let nth = |values: &[String], at: usize| Vec::from_iter(values.get(at).cloned());
        let all = |values: &[String], joined: bool| {
            if joined { vec![values.join(" ")] } else { values.to_vec() }
        };
        let arguments = self.scope.arguments.clone();
        let positional = arguments.get(1..).unwrap_or_default();
        Some(match parameter {
            Parameter::Named(name) if self.is_zsh() => self.values(name)?.to_vec(),
            Parameter::Named(name) => nth(&self.values(name)?, 0),
            Parameter::NamedWithIndex { name, index } => {
                let values = self.values(name).filter(|all| all.iter().all(|it| is_known(it)))?;
                let index = self.text(index).parse().ok()?;
                if !self.is_zsh() {
                    return Some(nth(&values, index));
                }
                // zsh counts from 1, and takes a character from a scalar, which one value may be.
                (values.len() > 1).then_some(nth(&values, index.checked_sub(1)?))?
            }
            Parameter::NamedWithAllIndices { name, concatenate } => {
                all(&self.values(name)?, *concatenate)
            }
            // An unknown argument may be any number of them.
            Parameter::Positional(at) if *at as usize >= arguments.len() => {
                positional.iter().all(|it| is_known(it)).then(Vec::new)?
            }
            Parameter::Positional(at) => nth(&arguments, *at as usize),
            Parameter::Special(SpecialParameter::ShellName) => nth(&arguments, 0),
            Parameter::Special(SpecialParameter::AllPositionalParameters { concatenate }) => {
                all(positional, *concatenate)
            }
            Parameter::Special(_) => vec![UNKNOWN.into()],
        })
    }

    /// Whether the default of `${name:-default}` applies. A variable that the hook's environment
    /// lacks counts as unset.
    fn is_missing(&mut self, parameter: &Parameter, test: &ParameterTestType) -> Option<bool> {
        let values = self.parameter(parameter);
        if values.is_none() && !matches!(parameter, Parameter::Named(_)) {
            return None;
        }
        is_blank(&values.unwrap_or_default(), matches!(test, ParameterTestType::UnsetOrNull))
    }

    fn edit(
        &mut self,
        parameter: &Parameter,
        pattern: Option<String>,
        edit: impl Fn(&str, &str) -> Option<String>,
    ) -> Option<Vec<String>> {
        let pattern = self.pattern(&pattern.unwrap_or_default());
        let values = self.parameter(parameter)?;
        let is_plain = |text: &str| is_known(text) && text.len() <= MAX_EDITED;
        let mut edit = |value: &String| {
            (is_plain(value) && is_plain(&pattern) && self.spend_work(value.len() / 8))
                .then_some(())?;
            edit(value, &pattern)
        };
        values.iter().map(&mut edit).collect()
    }
}

/// `text` without its shortest or `longest` prefix or suffix that matches.
fn trim(text: &str, pattern: &str, prefix: bool, longest: bool) -> Option<String> {
    let cuts = (0..=text.len()).filter_map(|at| text.split_at_checked(at));
    let mut kept = cuts.filter_map(|(front, back)| {
        let (dropped, kept) = if prefix { (front, back) } else { (back, front) };
        pattern::matches(pattern, dropped).then_some(kept)
    });
    Some(if prefix == longest { kept.next_back() } else { kept.next() }.unwrap_or(text).to_owned())
}

fn replace(text: &str, old: &str, new: &str, kind: &SubstringMatchKind) -> Option<String> {
    let old = pattern::literal(old).filter(|old| !old.is_empty() && new.len() <= MAX_EDITED)?;
    let replaced = match kind {
        SubstringMatchKind::Anywhere => Some(text.replace(&old, new)),
        SubstringMatchKind::FirstOccurrence => Some(text.replacen(&old, new, 1)),
        SubstringMatchKind::Prefix => text.strip_prefix(&old).map(|rest| [new, rest].concat()),
        SubstringMatchKind::Suffix => text.strip_suffix(&old).map(|rest| [rest, new].concat()),
    };
    Some(replaced.unwrap_or_else(|| text.to_owned()))
}
