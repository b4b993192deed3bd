use std::fs;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Instant;

use agentwatch_tests::{Exec as _, HttpRequest, Scratch, Signal, USER, Value, json};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::receiver::{ADDRESS, Receiver, stop_listening};
use super::{raise_alert, reload, set_policy};

fn policy() -> String {
    format!("[export.webhook]\nurl = 'http://{ADDRESS}/hook'")
}

fn payload(request: &HttpRequest) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}

/// The name of each alert's file.
fn names(received: &[(Instant, HttpRequest)]) -> Vec<String> {
    let name = |path: &Value| Some(path.as_str()?.rsplit('/').next()?.to_owned());
    received.iter().filter_map(|(_, request)| name(&payload(request)["path"])).collect()
}

#[test]
fn a_receiver_that_was_down_gets_every_alert_even_across_a_crash() {
    let s = Scratch::new();
    s.isolated(|| {
        set_policy(&s, &policy());
        let mut daemon = s.daemon();
        raise_alert(&s, "first");
        daemon.wait_for_output("the webhook export failed");
        raise_alert(&s, "second");
        daemon.stop(Signal::KILL);
        let mut daemon = s.daemon();
        raise_alert(&s, "third");
        daemon.wait_for_output("the webhook export failed");
        let receiver = Receiver::start(vec![("500 Oops", vec![]), ("404 Gone", vec![])], None);
        let received = receiver.wait_for("third");
        assert_eq!(names(&received), ["first", "first", "first", "second", "third"]);

        daemon.stop(Signal::TERM).ok();
        let _daemon = s.daemon();
        raise_alert(&s, "fourth");
        assert_eq!(names(&receiver.wait_for("fourth"))[5..], ["fourth"]);
    });
}

#[test]
fn a_reload_starts_it_from_now_and_a_rejected_alert_holds_up_no_other() {
    let s = Scratch::new();
    s.isolated(|| {
        let receiver = Receiver::start(vec![("400 Bad Request", vec![])], None);
        let mut daemon = s.daemon();
        raise_alert(&s, "earlier");
        reload(&s, &mut daemon, &policy(), "exporting to webhook");
        raise_alert(&s, "rejected");
        reload(&s, &mut daemon, "[export.webhook]", "the old policy stays");
        let path = raise_alert(&s, "<!channel>");
        let received = receiver.wait_for("channel");
        assert_eq!(names(&received), ["rejected", "<!channel>"]);
        assert!(daemon.log().contains("rejected 1 records"));
        let alert = payload(&received[1].1);
        assert_eq!((&alert["rule"], &alert["path"]), (&json!("outside-root"), &json!(path)));
        assert!(alert["host"].is_string() && alert["cursor"].is_u64());
        assert!(alert["text"].as_str().unwrap().contains("&lt;!channel&gt;"));
    });
}

#[test]
fn a_receiver_that_never_answers_holds_up_no_session_and_a_damaged_cursor_loses_nothing() {
    let s = Scratch::new();
    s.isolated(|| {
        set_policy(&s, &policy());
        let silent = TcpListener::bind(ADDRESS).unwrap();
        let daemon = s.daemon();
        raise_alert(&s, "first");
        let request = silent.accept().unwrap();
        raise_alert(&s, "second");
        daemon.stop(Signal::TERM).ok();
        stop_listening(&silent);
        drop(request);

        fs::write(s.state.join("export/webhook.json"), "{\"v\":1,\"aft").unwrap();
        let receiver = Receiver::start(Vec::new(), None);
        let _daemon = s.daemon();
        assert_eq!(names(&receiver.wait_for("second")), ["first", "second"]);
    });
}

#[test]
fn the_daemon_that_run_starts_for_itself_exports_too() {
    let s = Scratch::new();
    s.isolated(|| {
        set_policy(&s, &policy());
        let receiver = Receiver::start(Vec::new(), None);
        raise_alert(&s, "only");
        assert_eq!(names(&receiver.wait_for("only")), ["only"]);
    });
}

#[test]
fn https_needs_a_trusted_certificate_and_carries_the_headers() {
    let s = Scratch::new();
    s.sh("openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE");
    let (certificate, key) = (s.root.join("cert.pem"), s.root.join("key.pem"));
    let chain = vec![CertificateDer::from_pem_file(&certificate).unwrap()];
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = tls.with_single_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap()).unwrap();
    let headers = s.write("headers", "# Made up.\r\nAuthorization: Bearer made-up\r\n");
    let policy = format!("{}\nheaders_file = {headers:?}", policy().replace("http", "https"));
    s.isolated(|| {
        set_policy(&s, &policy);
        let receiver = Receiver::start(Vec::new(), Some(Arc::new(tls)));
        let mut daemon = s.daemon();
        raise_alert(&s, "secret");
        daemon.wait_for_output("certificate");
        reload(&s, &mut daemon, &format!("{policy}\nca_file = {certificate:?}"), "exporting to");
        let [(_, request)] = &receiver.wait_for("secret")[..] else { panic!("sent twice") };
        assert_eq!(request.header("authorization"), Some("Bearer made-up"));
    });
}

#[test]
fn the_address_can_be_a_secret_and_the_body_says_where_the_alert_is_from() {
    let s = Scratch::new().owned_by(USER);
    let file = s.write(s.state.join("url"), format!("http://{ADDRESS}/secret-token\r\n"));
    set_policy(&s, &format!("[export.webhook]\nurl_file = {file:?}"));
    s.agentwatch_as(0, &["policy", "validate"]).finish().fails_with("chmod 600");
    s.command_as(0, "chmod").arg("600").arg(file).finish().ok();
    s.isolated(|| {
        let mut daemon = s.daemon();
        raise_alert(&s, "@everyone");
        daemon.wait_for_output("the webhook export failed");
        let receiver = Receiver::start(Vec::new(), None);
        let alert = payload(&receiver.wait_for("everyone")[0].1);
        assert!(!daemon.log().contains("secret-token"));
        let origin = ["user", "project", "mode", "layers"].map(|key| alert[key].clone());
        assert_eq!(json!(origin), json!(["nobody", s.root, "audit", ["tracepoints"]]));
        assert!(alert["text"].as_str().unwrap().contains("user nobody"));
        assert!(alert["content"].as_str().unwrap().contains("\\@everyone"));
        assert_eq!(alert["allowed_mentions"], json!({"parse": []}));
    });
}

#[test]
fn doctors_trials_are_silent_and_a_directory_with_their_name_is_not() {
    let s = Scratch::new().owned_by(USER);
    set_policy(&s, &policy());
    s.isolated(|| {
        let receiver = Receiver::start(Vec::new(), None);
        let _daemon = s.daemon();
        assert!(s.agentwatch(&["doctor"]).finish().stdout.contains("prevented"));
        let audit = |dir: &str, script: &str| {
            s.sh(&format!(
                "mkdir -p {dir}/project; cd {dir}/project; agentwatch run --mode audit -- {script}"
            ));
        };
        audit("$S/outside/.agentwatch-doctor-0123456789", "mkdir ../forged");
        let mut socket = s.connect_as(USER);
        let made = socket.ask(json!({"request": "scratch", "parent": s.outside}));
        audit(made["dir"].as_str().unwrap(), "mkdir ../../beside");
        assert_eq!(names(&receiver.wait_for("beside")), ["forged", "beside"]);
        assert_eq!(s.reads(&["alerts"]).len(), 2);
    });
}
