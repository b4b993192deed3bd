use std::io::{Read as _, Write as _};
use std::net::{TcpListener, TcpStream};

use agentwatch_tests::{Exec as _, Scratch, wait_for, wait_until};

use super::receiver::{ADDRESS, Receiver};
use super::{raise_alert, reload, set_policy};

const METRICS: &str = "127.0.0.1:9464";

fn policy() -> String {
    format!("[export.prometheus]\nlisten = '{METRICS}'\n[export.webhook]\nurl = 'http://{ADDRESS}'")
}

fn scrape() -> Option<String> {
    Some(get("/metrics")?.split_once("\r\n\r\n")?.1.to_owned())
}

fn get(path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(METRICS).ok()?;
    write!(stream, "GET {path} HTTP/1.1\r\n\r\n").ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    Some(response)
}

#[track_caller]
fn wait_for_sample(name: &str, holds: impl Fn(u64) -> bool) {
    let value = |line: &str| line.strip_prefix(&format!("agentwatch_{name} "))?.parse().ok();
    wait_for(name, || scrape()?.lines().find_map(value).filter(|value| holds(*value)));
}

#[test]
#[ignore = "slow: a real Prometheus"]
fn a_real_prometheus_scrapes_it_and_promtool_accepts_the_metrics() {
    let s = Scratch::new();
    let job =
        format!("{{job_name: a, scrape_interval: 1s, static_configs: [targets: ['{METRICS}']]}}");
    s.write("prometheus.yml", format!("scrape_configs: [{job}]"));
    s.isolated(|| {
        set_policy(&s, &policy());
        let _daemon = s.daemon();
        let flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"];
        let mut prometheus =
            s.command("prometheus").args(flags).arg("--web.listen-address=127.0.0.1:9090").start();
        raise_alert(&s, "a");
        s.command("promtool").args(["check", "metrics"]).feed(wait_for("metrics", scrape)).ok();
        prometheus.wait_until("the alert's sample", |_| {
            let query = "agentwatch_alerts_total{rule='outside-root'}";
            let arguments = ["query", "instant", "http://127.0.0.1:9090", query];
            s.command("promtool").args(arguments).finish().stdout.contains("=> 1 ")
        });
    });
}

#[test]
fn the_metrics_follow_sessions_and_a_lagging_export() {
    let s = Scratch::new();
    s.isolated(|| {
        set_policy(&s, &policy());
        let _daemon = s.daemon();
        let script = "touch a b; touch \"$0\"; sleep 600";
        let (mut run, _) = s.run_command(&[]);
        let _session = run.args(["sh", "-c", script]).arg(s.outside.join("a")).start();
        wait_for_sample("layer_sessions{layer=\"tracepoints\"}", |sessions| sessions == 1);
        wait_for_sample("writes_total", |writes| writes >= 3);
        wait_for_sample("refusals_total", |refusals| refusals >= 1);
        wait_for_sample("export_lag_seconds{exporter=\"webhook\"}", |lag| lag >= 1);
        let _receiver = Receiver::start(Vec::new(), None);
        wait_for_sample("export_lag_seconds{exporter=\"webhook\"}", |lag| lag == 0);
        wait_for_sample("export_sent_total{exporter=\"webhook\"}", |sent| sent >= 1);
    });
}

#[test]
fn it_outlasts_a_taken_port_and_idle_clients_and_stops_on_a_reload() {
    let s = Scratch::new();
    s.isolated(|| {
        set_policy(&s, &policy());
        let taken = TcpListener::bind(METRICS).unwrap();
        let mut daemon = s.daemon();
        daemon.wait_for_output("cannot serve metrics");
        drop(taken);
        daemon.wait_for_output("serving metrics");
        let _idle: Vec<_> = (0..100).map(|_| TcpStream::connect(METRICS).unwrap()).collect();
        TcpStream::connect(METRICS).unwrap().write_all(b"\xff\0\n").unwrap();
        assert!(scrape().is_some());
        reload(&s, &mut daemon, "", "reloaded");
        wait_until("the port to close", || TcpStream::connect(METRICS).is_err());
    });
}

#[test]
fn the_health_check_and_the_example_rules_follow_a_broken_policy() {
    let (s, rules) = (Scratch::new(), include_str!("../../../../packaging/prometheus-rules.yml"));
    s.command("promtool").args(["check", "rules"]).arg(s.write("rules.yml", rules)).finish().ok();
    s.isolated(|| {
        set_policy(&s, &policy());
        let mut daemon = s.daemon();
        assert!(wait_for("an answer", || get("/healthz")).starts_with("HTTP/1.1 200"));
        reload(&s, &mut daemon, "oops", "the old policy stays");
        wait_for_sample("problems{kind=\"policy\"}", |problems| problems == 1);
        assert!(get("/healthz").unwrap().starts_with("HTTP/1.1 503"));
        let metrics = scrape().unwrap();
        for name in rules.split([' ', '(', '{']).filter(|it| it.starts_with("agentwatch_")) {
            assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
        }
    });
}
