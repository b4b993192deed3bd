//! What the exporters that post over HTTP share.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use ureq::Agent;
use ureq::http::{HeaderName, HeaderValue, StatusCode, Uri};
use ureq::tls::{Certificate, TlsConfig};

use super::follow::SendError;
use crate::sys::{BytePath, text};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest `Retry-After` that is honoured.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
const MAX_RESPONSE_BYTES: u64 = 1 << 20;

/// An `http://` or `https://` address. It may hold a secret, so it is never logged.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Url(pub Uri);

impl TryFrom<String> for Url {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        let uri = text.parse().ok().filter(is_web);
        uri.map(Self).ok_or("write a whole address, such as \"https://example.com/path\"")
    }
}

/// Where and how to post. The files are read at each try, so that they can be rotated.
pub(crate) struct Endpoint<'a> {
    pub url: &'a Uri,
    /// Lines of `Name: value`. They are not in the host policy, which every user can read.
    pub headers_file: &'a Option<PathBuf>,
    /// The authorities to trust in place of the system's.
    pub ca_file: &'a Option<PathBuf>,
}

/// Keeps its connection from one post to the next.
#[derive(Clone, Debug, Default)]
pub(crate) struct HttpClient(Option<Agent>);

pub(crate) struct HttpResponse {
    pub status: StatusCode,
    pub body: Vec<u8>,
    retry_after: Duration,
}

impl HttpResponse {
    /// The error that makes the caller send the same request again.
    pub(crate) fn retry_error(&self) -> SendError {
        let error = anyhow!("the receiver answered {}", self.status);
        SendError::Transient { error, after: self.retry_after }
    }
}

impl HttpClient {
    pub(crate) fn post(
        &mut self,
        to: &Endpoint,
        content_type: &str,
        body: &[u8],
    ) -> Result<HttpResponse> {
        let agent = self.0.take().map_or_else(|| to.agent(), Ok)?;
        let mut request = agent.post(to.url).content_type(content_type);
        for (name, value) in to.headers()? {
            request = request.header(name, value);
        }
        let mut response = request.send(body)?;
        let retry_after = response.headers().get("retry-after").and_then(|it| it.to_str().ok());
        let retry_after = retry_after.and_then(|text| parse_retry_after(text, Timestamp::now()));
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        self.0 = Some(agent);
        Ok(HttpResponse {
            status: response.status(),
            body: body.unwrap_or_default(),
            retry_after: retry_after.unwrap_or_default().min(MAX_RETRY_AFTER),
        })
    }
}

impl Endpoint<'_> {
    fn agent(&self) -> Result<Agent> {
        #[expect(deprecated, reason = "aws-lc adds post-quantum ciphers, but is a large C library")]
        let ciphers = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(ciphers))
            .root_certs(self.authorities()?.into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(REQUEST_TIMEOUT))
            .http_status_as_error(false)
            // A redirect would turn the post into a get, or take the headers elsewhere.
            .max_redirects(0)
            .user_agent(concat!("agentwatch/", env!("CARGO_PKG_VERSION")));
        Ok(config.build().into())
    }

    fn authorities(&self) -> Result<Vec<Certificate<'static>>> {
        let found = match self.ca_file {
            _ if self.url.scheme_str() != Some("https") => return Ok(Vec::new()),
            Some(file) => rustls_native_certs::load_certs_from_paths(Some(file), None),
            None => rustls_native_certs::load_native_certs(),
        };
        ensure!(
            !found.certs.is_empty(),
            "no certificate to trust was found; install ca-certificates, or check `ca_file`"
        );
        Ok(found.certs.iter().map(|it| Certificate::from_der(it).to_owned()).collect())
    }

    fn headers(&self) -> Result<Vec<(HeaderName, HeaderValue)>> {
        let Some(file) = self.headers_file else { return Ok(Vec::new()) };
        let path = BytePath::from(&**file);
        let bytes = fs::read(file).with_context(|| format!("cannot read {path}"))?;
        let text = text::decode(&bytes).map_err(|error| anyhow::anyhow!("{path}, {error}"))?;
        let header = |line: &str| {
            let (name, value) = line.split_once(':')?;
            Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
        };
        (1..)
            .zip(text.lines())
            .filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'))
            .map(|(at, line)| {
                header(line).with_context(|| format!("{path}:{at}: write `Name: value`"))
            })
            .collect()
    }
}

/// A `Retry-After` value: seconds, or a date.
fn parse_retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(now).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2015-10-21T07:27:00Z".parse().unwrap();
        assert_eq!(parse_retry_after("120", now), Some(Duration::from_secs(120)));
        assert_eq!(
            parse_retry_after("Wed, 21 Oct 2015 07:28:00 GMT", now),
            Some(Duration::from_secs(60))
        );
        assert_eq!(parse_retry_after("Wed, 21 Oct 2015 07:26:00 GMT", now), None);
        assert_eq!(parse_retry_after("-1", now), None);
    }
}
