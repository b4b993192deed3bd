use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use self::metrics::Metrics;
use super::instance::Instance;
use super::policy::Host;
use super::store::Cursor;
use crate::daemon;

#[derive(Clone)]
pub struct Feed {
    pub instance: Instance,
    pub commits: watch::Receiver<Cursor>,
    pub host: watch::Receiver<Arc<Host>>,
    pub metrics: Arc<Metrics>,
}

pub fn serve(instance: &Instance, until_idle: bool) -> Result<()> {
    daemon::serve(&instance.inner, until_idle)
}

pub fn release(instance: &Instance) -> Result<usize> {
    daemon::release(&instance.inner)
}

pub mod connection {
    use std::io;
    use std::os::fd::{AsFd, BorrowedFd};
    use std::time::Duration;

    use anyhow::Result;

    use super::protocol::{Reply, Request};
    use crate::compat::convert::{freeze, socket_error, thaw};
    use crate::compat::instance::Instance;
    use crate::protocol;

    pub struct Connection(pub(in crate::compat) protocol::Connection);

    impl Connection {
        pub fn open(instance: &Instance) -> Result<Option<Self>> {
            Self::open_within(instance, None)
        }

        pub fn open_within(instance: &Instance, timeout: Option<Duration>) -> Result<Option<Self>> {
            let opened = protocol::Connection::open_within(&instance.inner, timeout);
            Ok(opened.map_err(socket_error)?.map(Self))
        }

        pub fn ask(&mut self, request: &Request) -> Result<Reply> {
            freeze(&self.0.ask(&thaw(request)).map_err(socket_error)?)
        }

        pub fn receive(&mut self) -> Result<Reply> {
            freeze(&self.0.receive().map_err(socket_error)?)
        }

        forward! {
            fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> = 0.set_timeout;
        }
    }

    impl AsFd for Connection {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.0.as_fd()
        }
    }
}

pub mod metrics {
    use std::collections::{BTreeMap, HashMap};
    use std::sync::Arc;

    use crate::compat::convert::freeze_each;
    use crate::compat::record::{AlertRule, Layer};
    use crate::exporters;

    #[derive(Clone, Debug, Default)]
    pub struct Counters {
        pub writes: u64,
        pub refusals: u64,
        pub alerts: BTreeMap<AlertRule, u64>,
        pub lost: u64,
        pub gaps: u64,
        pub sessions: u64,
        pub layers: HashMap<Layer, u64>,
        pub store_failing: bool,
    }

    #[derive(Default)]
    pub struct Metrics(pub(in crate::compat) Arc<exporters::Metrics>);
    debug_as!(Metrics.0);

    impl Metrics {
        pub fn snapshot(&self) -> Counters {
            let now = self.0.snapshot();
            Counters {
                writes: now.writes,
                refusals: now.refusals,
                alerts: freeze_each(now.alerts).into_iter().collect(),
                lost: now.lost,
                gaps: now.gaps,
                sessions: now.sessions,
                layers: freeze_each(now.layers).into_iter().collect(),
                store_failing: now.store_failing,
            }
        }
    }
}

pub mod protocol {
    use std::path::Path;

    use serde::{Deserialize, Serialize};

    use crate::compat::convert::{known, or_default, thaw};
    use crate::compat::owner::Owner;
    use crate::compat::policy::{Rules, SessionSpec};
    use crate::compat::record::{Alert, Grant, GrantKind, Layer, Mode, Name, Record, SessionId};
    use crate::compat::store::{Cursor, Query};
    use crate::policies;

    pub const VERSION: u32 = 1;

    #[derive(Debug, Serialize, Deserialize)]
    pub struct Line<T> {
        pub v: u32,
        #[serde(flatten)]
        pub message: T,
    }

    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "request", rename_all = "kebab-case")]
    pub enum Request {
        Context,
        Hook {
            record: Record,
        },
        Grant {
            kind: GrantKind,
            paths: Vec<Name>,
            millis: u64,
            scope: Scope,
        },
        Revoke {
            kind: Option<GrantKind>,
            scope: Scope,
        },
        Grants {
            scope: Scope,
        },
        Read {
            query: Query,
            follow: bool,
        },
        Prepare {
            spec: Box<SessionSpec>,
            #[serde(default)]
            default_mode: bool,
            owner: Option<Owner>,
            cgroup: Option<Name>,
        },
        Start {
            launch: Option<Launch>,
        },
        Finish {
            session: SessionId,
            status: Option<i32>,
        },
        Leave,
    }

    #[derive(Debug, Serialize, Deserialize)]
    pub struct Launch {
        pub pid: u32,
        pub command: String,
        pub shell: bool,
        pub landlock: bool,
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Scope {
        Session(SessionId),
        Directory(Name),
        All,
    }

    impl Scope {
        pub fn covers(&self, id: Option<&SessionId>, root: &Path) -> bool {
            thaw::<policies::Scope>(self).covers(id, root)
        }
    }

    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "reply", rename_all = "kebab-case")]
    pub enum Reply {
        Error {
            message: String,
        },
        Context {
            sessions: Vec<Context>,
        },
        Hook {
            feedback: Option<String>,
        },
        Grants {
            sessions: usize,
            #[serde(deserialize_with = "known")]
            grants: Vec<(SessionId, Grant)>,
        },
        Records {
            #[serde(deserialize_with = "known")]
            records: Vec<(Cursor, Record)>,
            next: Cursor,
            done: bool,
        },
        Prepared(Box<Prepared>),
        Started {
            session: SessionId,
            #[serde(deserialize_with = "known")]
            layers: Vec<Layer>,
        },
        Finished(Box<Finished>),
        Left {
            exiting: bool,
        },
    }

    #[derive(Debug, Serialize, Deserialize)]
    pub struct Prepared {
        pub rules: Rules,
        #[serde(default, deserialize_with = "known")]
        pub grants: Vec<Grant>,
        #[serde(deserialize_with = "or_default")]
        pub mode: Mode,
        pub lsm: bool,
        #[serde(default)]
        pub no_lsm: Option<String>,
        pub embedded: bool,
    }

    #[derive(Debug, Serialize, Deserialize)]
    pub struct Finished {
        pub closing: Record,
        pub through: Cursor,
        #[serde(deserialize_with = "known")]
        pub unstored: Vec<Record>,
        #[serde(deserialize_with = "known")]
        pub alerts: Vec<Alert>,
        pub changed: Changed,
    }

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    pub struct Changed {
        pub first: Vec<Name>,
        pub count: usize,
        pub more: bool,
    }

    #[derive(Debug, Serialize, Deserialize)]
    pub struct Context {
        pub session: SessionId,
        #[serde(deserialize_with = "or_default")]
        pub mode: Mode,
        pub rules: Rules,
        #[serde(deserialize_with = "known")]
        pub grants: Vec<Grant>,
    }
}
