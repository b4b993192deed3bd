//! Brace expansion: `a{b,c}` and `{1..3}`.

/// The most words that one word may become.
const MAX_WORDS: usize = 1024;
/// The longest word, in bytes, whose braces are expanded.
const MAX_LENGTH: usize = 4096;

/// The words that `word` expands to, or `None` if they are too many. Its substitutions must have
/// been extracted.
pub(crate) fn expand(word: &str) -> Option<Vec<String>> {
    let mut done = Vec::new();
    let mut waiting = vec![word.to_owned()];
    while let Some(word) = waiting.pop() {
        match first_group(&word) {
            None => done.push(word),
            Some(_) if word.len() > MAX_LENGTH => return None,
            Some((open, members, close)) => waiting.extend(
                members.iter().rev().map(|it| [&word[..open], it, &word[close + 1..]].concat()),
            ),
        }
        if done.len() + waiting.len() > MAX_WORDS {
            return None;
        }
    }
    Some(done)
}

/// The leftmost unquoted group: where it opens, its members, and where it closes.
fn first_group(word: &str) -> Option<(usize, Vec<String>, usize)> {
    let mut first: Option<Vec<usize>> = None;
    // For each open brace, its offset and those of its commas.
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut quote = None;
    let mut bytes = word.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' if quote != Some(b'\'') => drop(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            _ if quote.is_some() => {}
            b'\'' | b'"' => quote = Some(byte),
            b'{' => open.push(vec![at]),
            b',' => open.last_mut().into_iter().for_each(|marks| marks.push(at)),
            b'}' => {
                if let Some(mut marks) = open.pop()
                    && first.as_ref().is_none_or(|first| marks[0] < first[0])
                    && (marks.len() > 1 || sequence(&word[marks[0] + 1..at]).is_some())
                {
                    marks.push(at);
                    first = Some(marks);
                }
            }
            _ => {}
        }
    }
    let marks = first?;
    let members = match marks[..] {
        [open, close] => sequence(&word[open + 1..close])?,
        _ => marks.windows(2).map(|pair| word[pair[0] + 1..pair[1]].to_owned()).collect(),
    };
    Some((marks[0], members, *marks.last()?))
}

/// The members of `1..9`, `01..10..2` or `a..f`, up to one more than the limit.
fn sequence(text: &str) -> Option<Vec<String>> {
    const MAX_BYTES: usize = 40;
    if text.len() > MAX_BYTES {
        return None;
    }
    let (from, rest) = text.split_once("..")?;
    let (to, step) = rest.split_once("..").unwrap_or((rest, "1"));
    let step = step.parse::<i32>().ok()?.unsigned_abs().max(1);
    let range = |from: i64, to: i64| {
        let offsets = (0..=from.abs_diff(to) as i64).step_by(step as usize).take(MAX_WORDS + 1);
        offsets.map(move |offset| from + offset * (to - from).signum())
    };
    if let (&[from], &[to]) = (from.as_bytes(), to.as_bytes())
        && from.is_ascii_alphabetic()
        && to.is_ascii_alphabetic()
    {
        let letters = range(from.into(), to.into()).map(|code| char::from(code as u8));
        return Some(letters.filter(char::is_ascii_alphabetic).map(String::from).collect());
    }
    let padded = [from, to].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if padded { from.len().max(to.len()) } else { 0 };
    let numbers = range(from.parse::<i32>().ok()?.into(), to.parse::<i32>().ok()?.into());
    Some(numbers.map(|number| format!("{number:0width$}")).collect())
}
