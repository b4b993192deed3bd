//! Sends records as OpenTelemetry logs: OTLP over HTTP, in protobuf.

use std::path::PathBuf;

use anyhow::anyhow;
use jiff::Timestamp;
use prost::{Message, Oneof};
use serde::Deserialize;
use serde_json::Value as Json;

use super::follow::{SendError, Sink};
use super::host::host_name;
use super::http::{Endpoint, HttpClient, Url};
use super::origin::Outgoing;
use crate::records::Body;
use crate::storage::Kind;

/// The `[export.otlp]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Otlp {
    url: Url,
    headers_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    /// Every type, if it is empty.
    #[serde(default)]
    records: Vec<Kind>,
    #[serde(skip)]
    client: HttpClient,
}

impl Sink for Otlp {
    const NAME: &str = "otlp";
    const MAX_BATCH: usize = 512;

    fn kinds(&self) -> &[Kind] {
        &self.records
    }

    fn send(&mut self, records: &[Outgoing]) -> Result<(), SendError> {
        let mut url = self.url.0.clone();
        if url.path() == "/" && url.query().is_none() {
            url = format!("{url}v1/logs").parse()?;
        }
        let to = Endpoint { url: &url, headers_file: &self.headers_file, ca_file: &self.ca_file };
        let body = request(records)?.encode_to_vec();
        let response = self.client.post(&to, "application/x-protobuf", &body)?;
        // The specification names the statuses to retry, and forbids retrying any other.
        match response.status.as_u16() {
            200..300 => partial_success(&response.body),
            429 | 502 | 503 | 504 => Err(response.retry_error()),
            _ => {
                let message = RpcStatus::decode(&*response.body).unwrap_or_default().message;
                let error = anyhow!("{} {message:.200}", response.status);
                Err(SendError::Rejected { error, count: records.len() as u64 })
            }
        }
    }
}

fn partial_success(body: &[u8]) -> Result<(), SendError> {
    let partial = ExportLogsServiceResponse::decode(body)
        .unwrap_or_default()
        .partial_success
        .unwrap_or_default();
    let error = anyhow!("{:.200}", partial.error_message);
    if let Ok(count @ 1..) = u64::try_from(partial.rejected_log_records) {
        return Err(SendError::Rejected { error, count });
    }
    if !partial.error_message.is_empty() {
        tracing::warn!("the otlp receiver warns: {error}");
    }
    Ok(())
}

fn request(records: &[Outgoing]) -> serde_json::Result<ExportLogsServiceRequest> {
    let (name, version, host) = ("agentwatch", env!("CARGO_PKG_VERSION"), host_name());
    let resource = [("service.name", name), ("service.version", version), ("host.name", &host)];
    let attributes =
        resource.map(|(key, text)| pair(key, AttributeValue::String(text.into()))).into();
    let log_records = records.iter().map(|outgoing| log_record(&host, outgoing));
    let scope_logs = vec![ScopeLogs {
        scope: Some(InstrumentationScope { name: name.into(), version: version.into() }),
        log_records: log_records.collect::<Result<_, _>>()?,
    }];
    let resource_logs = vec![ResourceLogs { resource: Some(Resource { attributes }), scope_logs }];
    Ok(ExportLogsServiceRequest { resource_logs })
}

/// The body is the record's JSON, and each of its plain fields is also an attribute.
fn log_record(
    host: &str,
    Outgoing { cursor, record, origin }: &Outgoing,
) -> serde_json::Result<LogRecord> {
    let json = serde_json::to_value(record)?;
    let mut attributes =
        vec![pair("log.record.uid", AttributeValue::String(format!("{host}-{cursor}")))];
    attributes.extend(json.as_object().into_iter().flatten().filter_map(|(key, value)| {
        let value = match value {
            Json::String(text) if key != "time" => AttributeValue::String(text.clone()),
            Json::Bool(truth) => AttributeValue::Bool(*truth),
            _ => AttributeValue::Int(value.as_i64()?),
        };
        Some(pair(&format!("agentwatch.{key}"), value))
    }));
    let of_origin = origin.iter().flat_map(|it| {
        let texts = it.fields().into_iter().map(|(key, text)| (key, AttributeValue::String(text)));
        texts.chain([("uid", AttributeValue::Int(it.uid.into()))])
    });
    // A session's own record has some of them already.
    let of_origin = of_origin.filter(|(key, _)| json.get(key).is_none_or(Json::is_array));
    attributes.extend(of_origin.map(|(key, value)| pair(&format!("agentwatch.{key}"), value)));
    let (severity_number, severity_text) = match record.body {
        Body::Alert(_) | Body::Loss(_) | Body::Response(_) => (13, "WARN"),
        _ => (9, "INFO"),
    };
    let nanoseconds = |time: Timestamp| time.as_nanosecond().try_into().unwrap_or(0);
    Ok(LogRecord {
        time_unix_nano: nanoseconds(record.time),
        observed_time_unix_nano: nanoseconds(Timestamp::now()),
        severity_number,
        severity_text: severity_text.into(),
        event_name: format!("agentwatch.{}", json["type"].as_str().unwrap_or_default()),
        body: Some(AnyValue { value: Some(AttributeValue::String(json.to_string())) }),
        attributes,
    })
}

fn pair(key: &str, value: AttributeValue) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }) }
}

// The parts of opentelemetry/proto/{collector/logs,logs,resource,common}/v1 that are used.

#[derive(Message)]
struct ExportLogsServiceRequest {
    #[prost(message, repeated, tag = "1")]
    resource_logs: Vec<ResourceLogs>,
}

#[derive(Message)]
struct ResourceLogs {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_logs: Vec<ScopeLogs>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeLogs {
    #[prost(message, optional, tag = "1")]
    scope: Option<InstrumentationScope>,
    #[prost(message, repeated, tag = "2")]
    log_records: Vec<LogRecord>,
}

#[derive(Message)]
struct InstrumentationScope {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(Message)]
struct LogRecord {
    #[prost(fixed64, tag = "1")]
    time_unix_nano: u64,
    #[prost(int32, tag = "2")]
    severity_number: i32,
    #[prost(string, tag = "3")]
    severity_text: String,
    #[prost(message, optional, tag = "5")]
    body: Option<AnyValue>,
    #[prost(message, repeated, tag = "6")]
    attributes: Vec<KeyValue>,
    #[prost(fixed64, tag = "11")]
    observed_time_unix_nano: u64,
    #[prost(string, tag = "12")]
    event_name: String,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(oneof = "AttributeValue", tags = "1, 2, 3")]
    value: Option<AttributeValue>,
}

#[derive(Oneof)]
enum AttributeValue {
    #[prost(string, tag = "1")]
    String(String),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    Int(i64),
}

#[derive(Message)]
struct ExportLogsServiceResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_log_records: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

/// `google.rpc.Status`, the body of a refusal.
#[derive(Message)]
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
}
