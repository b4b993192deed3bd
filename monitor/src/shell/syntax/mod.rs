//! Parses shell text in bounded time and stack.
//!
//! brush-parser recurses and backtracks on nested text, so it is never shown any: [`lift`] takes the
//! substitutions and here-documents out first, and [`blocks`] measures what remains.

mod blocks;
pub(crate) mod braces;
mod lift;

use std::panic::catch_unwind;

use brush_parser::word::{self, WordPiece};
use brush_parser::{ParserOptions, ast, parse_tokens, uncached_tokenize_str};

pub(crate) use lift::{Lifted, lift_document};

use super::TooComplex;

/// The commands of a script, with `None` in place of each line that does not parse.
pub(crate) fn parse(
    text: &str,
    table: &mut Vec<Lifted>,
) -> Result<Vec<Option<ast::Program>>, TooComplex> {
    let options = ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() };
    let (flat, whole) = lift::lift_script(text, table)?;
    let Some(mut tokens) = attempt(|| uncached_tokenize_str(&flat, &options.tokenizer_options()))
    else {
        return Ok(vec![None]);
    };
    // Bash runs a script line by line, so an error in one does not save those before it.
    let mut start = 0;
    let mut lines = Vec::new();
    for end in blocks::line_ends(&mut tokens)? {
        lines.push(attempt(|| parse_tokens(&tokens[start..end], &options)));
        start = end;
    }
    if !whole {
        lines.push(None);
    }
    Ok(lines)
}

/// The pieces of a word whose substitutions have been lifted.
pub(crate) fn pieces(text: &str) -> Option<Vec<WordPiece>> {
    if !text.contains(['\'', '"', '\\', '$', '~']) {
        return Some(vec![WordPiece::Text(text.to_owned())]);
    }
    let pieces = attempt(|| word::parse(text, &ParserOptions::default()))?;
    Some(pieces.into_iter().map(|piece| piece.piece).collect())
}

/// The pieces of a here-document from [`lift_document`].
pub(crate) fn document_pieces(text: &str) -> Option<Vec<WordPiece>> {
    let pieces = attempt(|| word::parse_heredoc(text, &ParserOptions::default()))?;
    Some(pieces.into_iter().map(|piece| piece.piece).collect())
}

/// brush-parser panics on numbers that do not fit, as in `99999999999>x`.
fn attempt<T, E>(parse: impl FnOnce() -> Result<T, E> + std::panic::UnwindSafe) -> Option<T> {
    catch_unwind(parse).ok()?.ok()
}
