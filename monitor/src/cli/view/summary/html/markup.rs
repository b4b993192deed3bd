//! The pieces of HTML that the page and its file tree share.

use std::fmt::{self, Display, Formatter, Write as _};

use crate::cli::view::summary::net::NetEffect;
use crate::cli::view::words;

const SIGNS: [char; NetEffect::ALL.len()] = ['+', '~', '−', '✕'];

/// Text for an element or a quoted attribute. Everything from a record goes through it.
pub(super) struct Escaped<T>(pub T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            c => f.write_char(c),
        })
    }
}

/// How many paths had each effect, as small badges.
pub(super) struct Badges(pub [u64; NetEffect::ALL.len()]);

impl Display for Badges {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("<span class=badges>")?;
        for (effect, count) in
            NetEffect::ALL.into_iter().zip(self.0).filter(|&(_, count)| count > 0)
        {
            let (name, sign) = (effect.name(), SIGNS[effect as usize]);
            write!(f, "<b class={name} title={name}>{sign}{}</b>", words::number(count))?;
        }
        f.write_str("</span>")
    }
}

pub(super) fn open_if(open: bool) -> &'static str {
    if open { " open" } else { "" }
}
