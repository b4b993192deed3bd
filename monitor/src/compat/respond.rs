use std::sync::Arc;

use super::convert::thaw;
use super::correlate::Action;
use super::instance::Instance;
use super::owner::Owner;
use super::policy::Rules;
use super::record::{Name, Record, SessionId};
use crate::responder;

pub enum Report {
    Record(Record),
    HooksChanged(Name),
}

impl Report {
    fn freeze(report: responder::Report) -> Option<Self> {
        match report {
            responder::Report::Record(record) => Record::freeze(record).map(Self::Record),
            responder::Report::HooksChanged(path) => Some(Self::HooksChanged(path)),
            _ => None,
        }
    }
}

pub struct Setup {
    pub instance: Instance,
    pub session: SessionId,
    pub owner: Owner,
    pub rules: Arc<Rules>,
    pub cgroup: Name,
    pub view: Option<u32>,
    pub restore: bool,
    pub report: Box<dyn Fn(Report) + Send>,
    pub drain: Box<dyn Fn() + Send>,
}

pub struct Responder(responder::Responder);

impl Responder {
    pub fn start(setup: Setup) -> anyhow::Result<Self> {
        let Setup { instance, session, owner, rules, cgroup, view, restore, report, drain } = setup;
        let setup = responder::Setup {
            instance: instance.inner,
            session,
            owner: thaw(&owner),
            rules: thaw(&rules),
            cgroup,
            moved: crate::bpf::MovedProcesses::default(),
            root_pid: view,
            restore,
            report: Box::new(move |it| Report::freeze(it).into_iter().for_each(&report)),
            drain,
        };
        responder::Responder::start(setup).map(Self)
    }

    pub fn act(&self, action: Action) {
        self.0.act(action.thaw());
    }

    forward! { fn settle(&self, done: Box<dyn FnOnce() + Send>) = 0.settle; }
}

/// Released as `Drop`. The field does the work.
impl Drop for Responder {
    fn drop(&mut self) {}
}
