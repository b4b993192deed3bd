//! Reads the text of a configuration file as git does, keeping the place of each setting.

use std::ops::Range;

/// One `name = value`. Two are equal if git reads them alike.
#[derive(Debug)]
pub(crate) struct Setting {
    /// `section.subsection.name`, with the section and the name in lower case.
    key: Vec<u8>,
    value: Vec<u8>,
    /// Where it stands, up to the end of its line, and where the header of its section does.
    pub span: Range<usize>,
    pub header: Range<usize>,
}

impl Setting {
    pub(crate) fn key(&self) -> String {
        String::from_utf8_lossy(&self.key).into()
    }

    pub(crate) fn value(&self) -> String {
        String::from_utf8_lossy(&self.value).into()
    }
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, &self.value) == (&other.key, &other.value)
    }
}

/// The settings in order, or `None` if git would refuse the text. That includes one with a NUL, at
/// which git would cut a key short.
pub(crate) fn parse(text: &[u8]) -> Option<Vec<Setting>> {
    const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
    let at = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    let mut reader = Some(Reader { text, at }).filter(|_| !text.contains(&0))?;
    let (mut settings, mut section, mut header) = (Vec::new(), Vec::new(), 0..0);
    while let Some(&byte) = text.get(reader.at) {
        let start = reader.at;
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => reader.at += 1,
            b'#' | b';' => drop(reader.take_while(|it| it != b'\n')),
            b'[' => (section, header) = (reader.header()?, start..reader.at),
            _ if byte.is_ascii_alphabetic() => {
                let name = reader.take_while(is_in_name).to_ascii_lowercase();
                let (key, value) = ([&section[..], &name].join(&b'.'), reader.value()?);
                settings.push(Setting {
                    key,
                    value,
                    span: start..reader.at,
                    header: header.clone(),
                });
            }
            _ => return None,
        }
    }
    Some(settings)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

struct Reader<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let length = rest.iter().take_while(|&&byte| wanted(byte)).count();
        self.at += length;
        &rest[..length]
    }

    /// The next byte of the line.
    fn next(&mut self) -> Option<u8> {
        let byte = *self.text.get(self.at).filter(|&&byte| byte != b'\n')?;
        self.at += 1;
        Some(byte)
    }

    /// `[section]` or `[section "subsection"]`, as the start of a key.
    fn header(&mut self) -> Option<Vec<u8>> {
        self.at += 1;
        let mut key = self.take_while(|it| is_in_name(it) || it == b'.').to_ascii_lowercase();
        if !self.take_while(is_blank).is_empty() {
            (self.next()? == b'"').then_some(())?;
            key.push(b'.');
            loop {
                match self.next()? {
                    b'"' => break,
                    b'\\' => key.push(self.next()?),
                    byte => key.push(byte),
                }
            }
        }
        (self.next()? == b']' && !key.is_empty()).then_some(key)
    }

    /// What follows a name, up to the end of its last line.
    fn value(&mut self) -> Option<Vec<u8>> {
        self.take_while(is_blank);
        match self.next() {
            None => return Some(b"true".into()),
            Some(b'=') => {}
            Some(_) => return None,
        }
        let (mut value, mut kept, mut quoted) = (Vec::new(), 0, false);
        while let Some(byte) = self.next() {
            match byte {
                b'#' | b';' if !quoted => drop(self.take_while(|it| it != b'\n')),
                _ if is_blank(byte) && !quoted => value.extend((!value.is_empty()).then_some(byte)),
                _ => {
                    match byte {
                        b'"' => quoted = !quoted,
                        b'\\' => value.extend(self.escaped()?),
                        _ => value.push(byte),
                    }
                    kept = value.len();
                }
            }
        }
        value.truncate(kept);
        (!quoted).then_some(value)
    }

    /// What a backslash and the next byte stand for. At the end of a line, that is nothing.
    fn escaped(&mut self) -> Option<&'static [u8]> {
        self.at += usize::from(self.text[self.at..].starts_with(b"\r\n"));
        Some(match self.next() {
            None => {
                self.at = self.text.len().min(self.at + 1);
                b""
            }
            Some(b't') => b"\t",
            Some(b'b') => b"\x08",
            Some(b'n') => b"\n",
            Some(b'\\') => b"\\",
            Some(b'"') => b"\"",
            Some(_) => return None,
        })
    }
}
