//! zsh's parameter expansion: whole arrays, `${=name}`, flags, and modifiers such as `:h`.

use std::path::Path;

use brush_parser::word::{Parameter, SpecialParameter};

use crate::shell::interpret::Shell;
use crate::shell::interpret::expand::Fields;
use crate::shell::interpret::scope::is_name;
use crate::shell::text::{UNKNOWN, is_known};
use crate::sys::path::tidy;

impl Shell<'_> {
    /// Expands `text`, a whole `${…}`. Returns false, having done nothing, if bash's rules apply.
    pub(in crate::shell::interpret) fn add_zsh_parameter(
        &mut self,
        text: &str,
        mut quoted: bool,
        fields: &mut Fields,
    ) -> bool {
        if !self.is_zsh() {
            return false;
        }
        let inside = &text[2..text.len() - 1];
        let flagged = inside.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let (flags, marked) = flagged.unwrap_or(("", inside));
        let body = marked.trim_start_matches(['=', '~']);
        let marks = &marked[..marked.len() - body.len()];
        let (subject, modifiers) = body.split_at(body.find(':').unwrap_or(body.len()));
        let parameter = parse(subject).filter(|_| self.modified("", modifiers).is_some());
        let is_nested = body.starts_with(['$', '"']);
        let values = match parameter {
            Some(parameter) => self.parameter(&parameter),
            None if body.len() == inside.len() && !is_nested && !body.starts_with(['^', '+']) => {
                return false;
            }
            // Its substitutions run, whatever becomes of their output.
            None => {
                let value = self.text(subject);
                self.text(modifiers);
                let is_whole = subject.trim_end_matches('"').ends_with(')');
                (is_nested && is_whole && subject.matches('$').count() == 1).then(|| vec![value])
            }
        };
        let keeps_words = flags.contains('@') || subject.contains('@');
        let values = values.filter(|_| flags.chars().all(|flag| "@f".contains(flag)));
        let values = values.and_then(|mut values| {
            if quoted && !keeps_words {
                values = vec![values.join(" ")];
            }
            if flags.contains('f') {
                values = values.iter().flat_map(|it| it.lines()).map(str::to_owned).collect();
            }
            values.iter().map(|value| self.modified(value, modifiers)).collect()
        });
        let mut how = self.treatment();
        how.glob |= marks.contains('~') && !quoted;
        if marks.contains('=') {
            (how.split, quoted) = (true, false);
        }
        fields.extend(&values.unwrap_or_else(|| vec![UNKNOWN.into()]), quoted, how);
        true
    }

    /// `value` after modifiers such as `:t:r`. `None` for one that is not known.
    pub(super) fn modified(&self, value: &str, modifiers: &str) -> Option<String> {
        modifiers.split(':').skip(1).try_fold(value.to_owned(), |value, modifier| {
            let trimmed = value.trim_end_matches('/');
            let extension = value.rsplit_once('.').filter(|(_, last)| !last.contains('/'));
            let text = |path: &Path| path.to_str().unwrap_or(UNKNOWN).to_owned();
            let changed = match modifier {
                "h" => match trimmed.rsplit_once('/') {
                    Some((parent, _)) if !parent.is_empty() => parent.into(),
                    _ if value.starts_with('/') => "/".into(),
                    _ => ".".into(),
                },
                "t" => trimmed.rsplit('/').next().unwrap_or_default().into(),
                "r" => extension.map_or(&*value, |(stem, _)| stem).into(),
                "e" => extension.map_or("", |(_, last)| last).into(),
                "l" => value.to_lowercase(),
                "u" => value.to_uppercase(),
                "a" => text(&tidy(&Path::new(&self.cwd_text()).join(&value))),
                "A" | "P" => self.locate(&value, true).map_or(UNKNOWN.into(), |path| text(&path)),
                _ => return None,
            };
            Some(if is_known(&value) { changed } else { UNKNOWN.into() })
        })
    }
}

/// The parameter that `text` names, with its subscript. Each word of an array stays apart.
fn parse(text: &str) -> Option<Parameter> {
    let (name, index) = match text.strip_suffix(']') {
        Some(text) => text.split_once('[').map(|(name, index)| (name, Some(index)))?,
        None => (text, None),
    };
    match index {
        None if matches!(name, "*" | "@") => {
            let all = SpecialParameter::AllPositionalParameters { concatenate: false };
            Some(Parameter::Special(all))
        }
        None if !is_name(name) => name.parse().ok().map(Parameter::Positional),
        _ if !is_name(name) => None,
        None | Some("*" | "@") => Some(Parameter::Named(name.into())),
        Some(index) if index.contains(['[', '(']) => None,
        Some(index) => Some(Parameter::NamedWithIndex { name: name.into(), index: index.into() }),
    }
}
