//! Parses shell text in bounded time and stack.
//!
//! brush-parser recurses and backtracks on nested text, so it is never given any: [`substitutions`]
//! extracts the substitutions and here-documents first, and [`blocks`] limits the nesting of what
//! remains. It knows only bash, so zsh's own syntax is first rewritten as bash's.

mod blocks;
pub(crate) mod braces;
mod short_forms;
mod substitutions;

use std::panic::catch_unwind;

use brush_parser::word::{self, WordPiece};
use brush_parser::{ParserOptions, ast, parse_tokens, uncached_tokenize_str};

pub(crate) use substitutions::{Substitution, extract_from_heredoc};

use super::dialect::Dialect;
use super::limits::TooComplex;

/// The commands of a script, with `None` in place of each line that does not parse.
pub(crate) fn parse(
    text: &str,
    dialect: Dialect,
    table: &mut Vec<Substitution>,
) -> Result<Vec<Option<ast::Program>>, TooComplex> {
    let options = ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() };
    let (flat, whole) = substitutions::extract_substitutions(text, dialect, table)?;
    let Some(mut tokens) =
        catch_parser_panic(|| uncached_tokenize_str(&flat, &options.tokenizer_options()))
    else {
        return Ok(vec![None]);
    };
    if dialect == Dialect::Zsh {
        tokens = short_forms::rewrite(tokens);
    }
    // Bash runs a script line by line, so the lines before a syntax error still run.
    let mut start = 0;
    let mut lines = Vec::new();
    for end in blocks::line_ends(&mut tokens)? {
        lines.push(catch_parser_panic(|| parse_tokens(&tokens[start..end], &options)));
        start = end;
    }
    if !whole {
        lines.push(None);
    }
    Ok(lines)
}

/// The pieces of a word whose substitutions have been extracted.
pub(crate) fn pieces(text: &str) -> Option<Vec<WordPiece>> {
    if !text.contains(['\'', '"', '\\', '$', '~']) {
        return Some(vec![WordPiece::Text(text.to_owned())]);
    }
    let pieces = catch_parser_panic(|| word::parse(text, &ParserOptions::default()))?;
    Some(pieces.into_iter().map(|piece| piece.piece).collect())
}

/// The pieces of a here-document from [`extract_from_heredoc`].
pub(crate) fn heredoc_pieces(text: &str) -> Option<Vec<WordPiece>> {
    let pieces = catch_parser_panic(|| word::parse_heredoc(text, &ParserOptions::default()))?;
    Some(pieces.into_iter().map(|piece| piece.piece).collect())
}

/// brush-parser panics on numbers that do not fit, as in `99999999999>x`.
fn catch_parser_panic<T, E>(
    parse: impl FnOnce() -> Result<T, E> + std::panic::UnwindSafe,
) -> Option<T> {
    catch_unwind(parse).ok()?.ok()
}
