//! Serves the daemon's counters at `/metrics`, in Prometheus's text format, and its health at `/healthz`.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time;

use super::follow::{Progress, ProgressTable};
use super::worker::Control;
use super::{Counters, Metrics, ProblemKind};
use crate::records::{AlertRule, Layer};

/// Beyond this many connections the oldest is closed, so that idle ones cannot keep a scrape out.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: u64 = 16 * 1024;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// The `[export.prometheus]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Prometheus {
    #[serde(deserialize_with = "address")]
    listen: SocketAddr,
}

fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let advice = "write an address and a port, such as \"127.0.0.1:9464\"";
    String::deserialize(deserializer)?.parse().map_err(|_| D::Error::custom(advice))
}

impl Prometheus {
    pub(crate) async fn serve(
        self,
        metrics: Arc<Metrics>,
        progress_table: ProgressTable,
        mut control: Control,
    ) {
        let page = Arc::new(move |path: &str| match path {
            "/metrics" => ("200 OK", render(&metrics.snapshot(), &progress_table)),
            "/healthz" => health(&metrics.snapshot()),
            _ => ("404 Not Found", "There are GET /metrics and GET /healthz.\n".into()),
        });
        for failures in 0.. {
            let Some(Err(error)) = control.wait(listen(self.listen, page.clone())).await else {
                return;
            };
            if failures == 0 {
                tracing::error!(
                    "cannot serve metrics on {}, and will keep trying: {error}",
                    self.listen
                );
            }
            if control.back_off(failures, Duration::ZERO).await.is_none() {
                return;
            }
        }
    }
}

/// Gives the status and the body for a path.
type Pages = Arc<dyn Fn(&str) -> (&'static str, String) + Send + Sync>;

fn health(counters: &Counters) -> (&'static str, String) {
    let kinds = BTreeSet::from_iter(counters.problems().iter().map(|it| it.kind));
    match String::from_iter(kinds.iter().map(|kind| format!("{}\n", kind.describe().1))) {
        none if none.is_empty() => ("200 OK", "ok\n".into()),
        problems => ("503 Service Unavailable", problems),
    }
}

async fn listen(address: SocketAddr, page: Pages) -> io::Result<()> {
    let listener = TcpListener::bind(address).await?;
    tracing::info!("serving metrics on {}", listener.local_addr()?);
    let mut open: Vec<AbortHandle> = Vec::new();
    loop {
        let (stream, _) = listener.accept().await?;
        open.retain(|task| !task.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.remove(0).abort();
        }
        open.push(
            tokio::spawn(time::timeout(CONNECTION_TIMEOUT, respond(stream, page.clone())))
                .abort_handle(),
        );
    }
}

async fn respond(mut stream: TcpStream, page: Pages) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let mut words = request.split([' ', '?']);
    let (status, body) = match (words.next(), words.next()) {
        (Some("GET"), Some(path)) => page(path),
        _ => page(""),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(response.as_bytes()).await
}

/// Every label has a sample from the start, so that its first event shows as a rise.
fn render(counters: &Counters, progress_table: &ProgressTable) -> String {
    let mut page = String::new();
    let mut metric = |name: &str, help: &str, samples: Vec<(String, u64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(page, "# HELP agentwatch_{name} {help}\n# TYPE agentwatch_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(page, "agentwatch_{name}{labels} {value}");
        }
    };
    let only = |value| vec![(String::new(), value)];
    let label = |name: &str, value: &str| format!("{{{name}=\"{value}\"}}");
    metric("writes_total", "File changes recorded, refused ones included.", only(counters.writes));
    metric("refusals_total", "File changes refused.", only(counters.refusals));
    metric("lost_events_total", "File changes that were not recorded.", only(counters.lost));
    metric("gaps_total", "Holes in the record, of known size or not.", only(counters.gaps));
    let skipped = counters.skipped.iter().map(|(name, &runs)| (label("program", name), runs));
    metric("skipped_runs_total", "Runs of a program that the kernel skipped.", skipped.collect());
    metric("sessions", "Sessions running.", only(counters.sessions));
    metric(
        "store_failing",
        "1 while the store refuses records.",
        only(counters.store_failing.into()),
    );
    metric("auditing_sessions", "Running sessions that refuse nothing.", only(counters.auditing));
    metric(
        "can_refuse",
        "1 if the kernel can refuse a forbidden change.",
        only(counters.can_refuse.into()),
    );
    let problems = counters.problems();
    metric(
        "healthy",
        "1 while `agentwatch health` finds nothing wrong.",
        only(problems.is_empty().into()),
    );
    let count = |kind: ProblemKind| {
        (
            label("kind", kind.describe().0),
            problems.iter().filter(|it| it.kind == kind).count() as u64,
        )
    };
    metric(
        "problems",
        "What keeps the daemon from guarding, by kind.",
        ProblemKind::ALL.map(count).into(),
    );
    let alerts =
        |rule: AlertRule| (label("rule", rule.name()), *counters.alerts.get(&rule).unwrap_or(&0));
    metric("alerts_total", "Alerts raised, by rule.", AlertRule::ALL.map(alerts).into());
    let sessions =
        |layer: Layer| (label("layer", layer.name()), *counters.layers.get(&layer).unwrap_or(&0));
    metric(
        "layer_sessions",
        "Running sessions in which a layer is in force.",
        Layer::ALL.map(sessions).into(),
    );
    let exporters = progress_table.snapshot();
    let each = |value: fn(&Progress) -> u64| {
        exporters
            .iter()
            .map(|(name, progress)| (label("exporter", name), value(progress)))
            .collect()
    };
    metric("export_sent_total", "Records that a receiver took.", each(|it| it.sent));
    metric(
        "export_rejected_total",
        "Records that a receiver refused for good.",
        each(|it| it.rejected),
    );
    metric(
        "export_failures_total",
        "Tries that failed and will be repeated.",
        each(|it| it.failures),
    );
    metric("export_lag_seconds", "Age of the oldest record that waits to be sent.", each(lag));
    page
}

fn lag(progress: &Progress) -> u64 {
    let age = progress.waiting_since.map(|since| Timestamp::now().duration_since(since).as_secs());
    age.unwrap_or(0).try_into().unwrap_or(0)
}
