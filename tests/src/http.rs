//! Reads the HTTP requests that the tests' own servers get.

use std::io::{self, BufRead as _, BufReader, Read};

/// A request with a body of a stated length.
#[derive(Clone, Debug)]
pub struct HttpRequest {
    /// The path and query.
    pub target: String,
    pub body: Vec<u8>,
    head: Vec<String>,
}

impl HttpRequest {
    pub fn read(stream: impl Read) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let lines = (&mut reader).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let target = head.first().and_then(|line| line.split(' ').nth(1));
        let target = target.ok_or(io::ErrorKind::UnexpectedEof)?.to_owned();
        let mut request = Self { target, body: Vec::new(), head };
        let length = request.header("content-length").and_then(|length| length.parse().ok());
        request.body.resize(length.unwrap_or(0), 0);
        reader.read_exact(&mut request.body).map(|()| request)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.iter().filter_map(|line| line.split_once(':'));
        headers.find(|header| header.0.eq_ignore_ascii_case(name)).map(|header| header.1.trim())
    }
}
