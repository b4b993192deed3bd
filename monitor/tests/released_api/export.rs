use std::fmt::Debug;
use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use agentwatch::export::*;
use agentwatch::policy::Host;
use agentwatch::server::Feed;
use agentwatch::store::{Retention, Store};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;

use crate::record::samples;
use crate::support::*;

traits! {
    Exporters => [Send + Sync + Unpin]
    Settings => [Clone + Debug + Default + DeserializeOwned + Send + Sync + Unpin]
}

/// Takes one HTTP request, and returns its first line and its body.
fn receive(listener: &TcpListener) -> (String, String) {
    let mut stream = BufReader::new(listener.accept().unwrap().0);
    let head: Vec<_> =
        (&mut stream).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
    let length = |line: &String| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok();
    let mut body = vec![0; head.iter().find_map(length).unwrap()];
    stream.read_exact(&mut body).unwrap();
    stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
    (head[0].clone(), String::from_utf8_lossy(&body).into())
}

#[test]
fn exporters_follow_the_store_and_the_host_policy() {
    alone(|s| {
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let address = |listener: &TcpListener| listener.local_addr().unwrap();
        let (webhook, otlp) = (listen(), listen());
        let journal = UnixDatagram::bind(s.dir.join("journal")).unwrap();
        let policy = format!(
            "[export]\nwebhook.url = 'http://{}/alerts'\notlp.url = 'http://{}'\n\
             journal.socket = {:?}",
            address(&webhook),
            address(&otlp),
            s.dir.join("journal"),
        );
        s.write(s.instance.host_policy(), &policy);
        let host = watch::Sender::new(Arc::new(Host::load(&s.instance).unwrap()));
        let commits = watch::Sender::new(0);
        let feed = Feed {
            instance: s.instance.clone(),
            commits: commits.subscribe(),
            host: host.subscribe(),
            metrics: Arc::default(),
        };
        let mut store = Store::open(&s.instance.state_dir(), Retention::default()).unwrap();
        let runtime = runtime();
        let exporters = runtime.block_on(async { Exporters::start(feed) });

        let (alert, json) = samples().into_iter().find(|(_, it)| it["type"] == "alert").unwrap();
        commits.send_replace(store.append(&[alert]).unwrap());
        let (request, body) = receive(&webhook);
        let body: Value = serde_json::from_str(&body).unwrap();
        assert_eq!(request, "POST /alerts HTTP/1.1");
        assert!(json.as_object().unwrap().iter().all(|(key, value)| body[key] == *value), "{body}");
        let (request, body) = receive(&otlp);
        assert_eq!(request, "POST /v1/logs HTTP/1.1");
        says(body, r#""rule":"after-deny""#);
        let mut entry = [0; 4096];
        let length = journal.recv(&mut entry).unwrap();
        says(String::from_utf8_lossy(&entry[..length]), "after-deny: m");

        let (metrics, mut reloaded) = (address(&listen()), Host::default());
        reloaded.export = toml::from_str(&format!("prometheus.listen = '{metrics}'")).unwrap();
        host.send_replace(Arc::new(reloaded));
        let mut scrape = wait_for(|| {
            runtime.block_on(tokio::task::yield_now());
            TcpStream::connect(metrics).ok()
        });
        scrape.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        says(io::read_to_string(scrape).unwrap(), "\nagentwatch_writes_total 0\n");

        runtime.block_on(runtime.spawn(exporters.stop())).unwrap();
        wait_for(|| TcpStream::connect(metrics).err());
    });
}

#[test]
fn settings_are_checked() {
    says(error(toml::from_str::<Settings>("webhook.url = 'nowhere'")), "write a whole address");
    says(error(toml::from_str::<Settings>("no_such_output = {}")), "no_such_output");
}
