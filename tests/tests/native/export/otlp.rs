use std::time::Duration;

use agentwatch_tests::{HttpRequest, Scratch, Signal, Value};
use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, SeverityNumber};
use prost::Message as _;

use super::receiver::{ADDRESS, Receiver};
use super::{raise_alert, set_policy};

fn attribute(attributes: &[KeyValue], key: &str) -> Option<any_value::Value> {
    attributes.iter().find(|pair| pair.key == key)?.value.clone()?.value
}

fn text(text: &str) -> Option<any_value::Value> {
    Some(any_value::Value::StringValue(text.into()))
}

/// Decodes with OpenTelemetry's own definitions.
fn logs(request: &HttpRequest) -> Vec<LogRecord> {
    assert_eq!(request.target, "/v1/logs");
    assert_eq!(request.header("content-type"), Some("application/x-protobuf"));
    let decoded = ExportLogsServiceRequest::decode(&*request.body).unwrap();
    assert_eq!(decoded.encoded_len(), request.body.len(), "a field is not in the definitions");
    let resource = &decoded.resource_logs[0];
    let attributes = &resource.resource.as_ref().unwrap().attributes;
    assert_eq!(attribute(attributes, "service.name"), text("agentwatch"));
    resource.scope_logs[0].log_records.clone()
}

#[test]
fn every_record_arrives_once_after_an_outage_and_a_restart() {
    let s = Scratch::new();
    s.isolated(|| {
        set_policy(&s, &format!("[export.otlp]\nurl = 'http://{ADDRESS}'"));
        let mut daemon = s.daemon();
        s.audit("for n in {1..1500}; do : > file-$n; done").ok();
        daemon.wait_for_output("the otlp export failed");
        daemon.stop(Signal::TERM).ok();
        let _daemon = s.daemon();
        let path = raise_alert(&s, "last");
        let received = Receiver::start(Vec::new(), None).wait_for("agentwatch.rule");
        let logs: Vec<_> = received.iter().flat_map(|(_, request)| logs(request)).collect();
        let is_file = |log: &&LogRecord| format!("{:?}", log.body).contains("/file-");
        let writes = logs.iter().filter(|log| log.event_name == "agentwatch.write");
        assert_eq!(writes.filter(is_file).count(), 1500);

        let alert = logs.iter().find(|log| log.event_name == "agentwatch.alert").unwrap();
        assert_eq!(alert.severity_number(), SeverityNumber::Warn);
        let value = |key| attribute(&alert.attributes, key);
        assert_eq!(value("agentwatch.path"), text(path.to_str().unwrap()));
        assert_eq!(value("agentwatch.count"), Some(any_value::Value::IntValue(1)));
        assert_eq!(value("agentwatch.certain"), Some(any_value::Value::BoolValue(true)));
        let Some(any_value::Value::StringValue(body)) = alert.body.clone().unwrap().value else {
            panic!("{alert:?}")
        };
        let record: Value = serde_json::from_str(&body).unwrap();
        let time: jiff::Timestamp = record["time"].as_str().unwrap().parse().unwrap();
        assert_eq!(time.as_nanosecond(), alert.time_unix_nano.into());
    });
}

#[test]
fn it_retries_only_what_the_specification_allows() {
    let s = Scratch::new();
    s.isolated(|| {
        set_policy(&s, &format!("[export.otlp]\nurl = 'http://{ADDRESS}'\nrecords = ['alert']"));
        let partial =
            ExportLogsPartialSuccess { rejected_log_records: 1, error_message: "too old".into() };
        let partial = ExportLogsServiceResponse { partial_success: Some(partial) }.encode_to_vec();
        let replies = vec![
            ("429 Slow Down\r\nretry-after: 2", vec![]),
            ("200 OK", partial),
            ("500 Oops", vec![]),
        ];
        let receiver = Receiver::start(replies, None);
        let mut daemon = s.daemon();
        raise_alert(&s, "throttled");
        daemon.wait_for_output("rejected 1 records: too old");
        raise_alert(&s, "refused-for-good");
        daemon.wait_for_output("rejected 1 records: 500");
        raise_alert(&s, "taken-at-once");
        let received = receiver.wait_for("taken-at-once");
        let counts: Vec<_> = received.iter().map(|(_, request)| logs(request).len()).collect();
        assert_eq!(counts, [1; 4]);
        assert!(received[1].0 - received[0].0 >= Duration::from_secs(2));
    });
}
