//! Backslash escapes.

/// Decodes the backslash escapes of `$'…'`, `printf` and `echo -e`. A NUL becomes a newline, so
/// that lists of names read the same either way.
pub(crate) fn unescape(text: &str) -> String {
    let mut decoded = String::new();
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        decoded.push_str(plain);
        let (skip, radix, most) = match escape.bytes().next() {
            Some(b'x') => (1, 16, 2),
            Some(b'u') => (1, 16, 4),
            _ => (0, 8, 3),
        };
        let digits = escape[skip..].chars().take(most).take_while(|c| c.is_digit(radix)).count();
        if let Ok(code) = u32::from_str_radix(&escape[skip..skip + digits], radix) {
            let c = char::from_u32(code).filter(|c| c.is_ascii() || most == 4);
            decoded.push(if code == 0 { '\n' } else { c.unwrap_or('\0') });
            rest = &escape[skip + digits..];
        } else if let Some(at) = escape.get(..1).and_then(|c| "ntre\\'\"".find(c)) {
            decoded.push_str(&"\n\t\r\x1b\\'\""[at..=at]);
            rest = &escape[1..];
        } else {
            decoded.push('\\');
            rest = escape;
        }
    }
    decoded + rest
}
