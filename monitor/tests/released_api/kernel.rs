use std::fmt::Debug;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt as _;
use std::path::Path;
use std::sync::Arc;

use agentwatch::kernel::*;
use agentwatch::owner::Owner;
use agentwatch::policy::Table;
use agentwatch::record::{Body, GrantKind, Op, SessionId};
use agentwatch::session::process::identify;
use rustix::io::Errno;

use crate::support::*;

structs! {
    Watch<'static> {
        session: SessionId, cgroup: &'static Path, files: Files, stance: Stance, table: Arc<Table>,
    }
}
enums! {
    Role { Client, Spared }
    Stance { Record, Kill, Refuse }
}
traits! {
    Files, Namespace, Watch<'static> => [Auto]
    Kernel => [AsFd + Send + Sync + Unpin]
    Role, Stance => [Auto + Copy + Debug + Eq]
}

#[test]
fn the_programs_record_and_stop_what_a_cgroup_does() {
    as_root(|s| {
        let dir = own_cgroup().join("watched");
        fs::create_dir(&dir).unwrap();
        let [mut offender, mut spared, mut granted] =
            ["echo > a; echo > core/b", "echo > core/c", "echo > core/d"]
                .map(|it| s.held_shell(it));
        for shell in [&offender, &spared, &granted] {
            fs::write(dir.join("cgroup.procs"), shell.id().to_string()).unwrap();
        }
        let rules = s.rules();
        let table = |grants| Arc::new(Table::compile(&rules, grants).unwrap());
        let watch = |outer, stance| {
            let (owner, guarded) = (Owner::current().unwrap(), rules.guarded_files().unwrap());
            let files = Files::survey(outer, None, owner, &guarded).unwrap();
            Watch { session: "s".into(), cgroup: &dir, files, stance, table: table(&[]) }
        };

        let mut kernel = Kernel::load(&s.instance).unwrap();
        assert!(kernel.namespace_around(&dir).is_none() && !kernel.is_idle());
        if kernel.lsm().is_err_and(|why: &str| !why.is_empty()) {
            says(error(kernel.add(watch(None, Stance::Refuse))), "BPF LSM is not available");
        }
        kernel.add(watch(None, Stance::Kill)).unwrap();
        kernel.take_over().unwrap();
        let outer: Arc<Namespace> = kernel.namespace_around(&dir.join("inner")).unwrap();
        says(error(kernel.add(watch(Some(outer), Stance::Record))), "being watched already");

        assert_eq!(offender.wait().unwrap().signal(), Some(libc::SIGKILL));
        kernel.mark(identify(spared.id()).unwrap(), Role::Spared).unwrap();
        assert!(spared.wait().unwrap().success());
        let unlock = [s.grant(GrantKind::Unlock, "core/**")];
        kernel.set_table("s", table(&unlock)).unwrap();
        assert!(granted.wait().unwrap().success());

        let mut records = Vec::new();
        assert_eq!(kernel.drain(&mut |record| records.push(record)), records.len());
        assert!(records.iter().all(|record| &*record.session == "s"));
        let has_arguments = |body: &Body| matches!(body, Body::Process(it) if it.args.len() == 3);
        assert!(records.iter().any(|record| has_arguments(&record.body)));
        let writes = records.into_iter().filter_map(|record| match record.body {
            Body::Write(write) => Some((write.op, write.path, write.killed)),
            _ => None,
        });
        let expected =
            ["a", "core/b", "core/c", "core/d"].map(|it| (Op::Open, s.name(it), it == "core/b"));
        assert_eq!(Vec::from_iter(writes), expected);

        kernel.remove("s").unwrap();
        says(error(kernel.remove("s")), "not being watched");
        assert!(kernel.is_idle());
        kernel.detach_if_idle().unwrap();
        assert!(!kernel.is_idle());
    });
}

#[test]
fn cgroups_are_found_and_listed() {
    as_root(|s| {
        let (mount, own) = (cgroup::mount().unwrap(), own_cgroup());
        assert!(cgroup::is_cgroup(&mount) && !cgroup::is_cgroup(&s.root));
        let (outer, inner) = (own.join("outer"), own.join("outer/inner"));
        fs::create_dir_all(&inner).unwrap();
        let mut shell = s.held_shell(":");
        fs::write(inner.join("cgroup.procs"), shell.id().to_string()).unwrap();
        assert_eq!(cgroup::of_process(&mount, shell.id()).unwrap(), inner);
        assert_eq!([cgroup::processes(&outer), cgroup::threads(&outer)], [[shell.id()]; 2]);
        assert_eq!(cgroup::subtree(&outer), [outer, inner]);
        shell.wait().unwrap();
    });
}

#[test]
fn a_path_is_located_beneath_a_root_without_following_links() {
    let s = Scratch::new();
    symlink("core", s.name("link")).unwrap();
    let root = File::open(&s.root).unwrap();
    let size = |path: &str| Ok(rustix::fs::fstat(locate(root.as_fd(), Path::new(path))?)?.st_size);
    assert_eq!(
        ["/core/api.rs", "/link", "/link/api.rs"].map(size),
        [Ok(3), Ok(4), Err(Errno::LOOP)]
    );
}

#[test]
fn stances_and_roles_have_their_numbers() {
    assert_eq!(
        const { [Stance::Record.bit(), Stance::Kill.bit(), Stance::Refuse.bit()] },
        [1, 2, 4]
    );
    assert_eq!([Role::Client as u16, Role::Spared as u16], [1, 2]);
}
