use std::sync::Arc;

use super::convert::thaw;
use super::correlate::Action;
use super::instance::Instance;
use super::owner::Owner;
use super::policy::Rules;
use super::record::{Name, Record, SessionId};
use crate::files::Members;
use crate::history::{Limits, Stores};
use crate::policies::Table;
use crate::responder;
use crate::sys::ProcessRoot;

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
        let (owner, rules): (crate::sys::Owner, Arc<crate::records::Rules>) =
            (thaw(&owner), thaw(&rules));
        let table = Arc::new(Table::compile(&rules, &[])?);
        let members = Members { cgroup: cgroup.to_path_buf(), moved: Default::default() };
        let setup = responder::Setup {
            store: Stores::new(&instance.inner, Limits::default()).of(owner.uid),
            refuses_all: false,
            guarded: ProcessRoot::of(view)?.enter(&owner, || rules.guarded_files())?,
            mark: Box::new(|_| ()),
            sessions_of_owner: Box::new(move || vec![members.clone()]),
            instance: instance.inner,
            session,
            owner,
            rules,
            cgroup,
            moved: crate::bpf::MovedProcesses::default(),
            root_pid: view,
            restore,
            report: Box::new(move |it| Report::freeze(it).into_iter().for_each(&report)),
            drain,
        };
        let (responder, _) = responder::Responder::start(setup)?;
        responder.set_grants(Vec::new(), table);
        Ok(Self(responder))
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
