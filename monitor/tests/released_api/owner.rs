use std::fmt::Debug;
use std::fs;
use std::io::ErrorKind;

use agentwatch::owner::*;
use rustix::process::{getegid, geteuid};
use serde_json::json;

use crate::support::*;

structs! {
    Owner { uid: u32, gid: u32, groups: Vec<u32> }
}
traits! {
    Owner => [Auto + Clone + Debug + Eq + Serde]
}

#[test]
fn the_current_owner_is_this_process() {
    let owner = Owner::current().unwrap();
    assert_eq!((owner.uid, owner.gid), (geteuid().as_raw(), getegid().as_raw()));
    assert_eq!(owner.with_rights(|| 7).unwrap(), 7);
    round_trip(
        &Owner { uid: 1, gid: 2, groups: vec![3] },
        json!({"uid": 1, "gid": 2, "groups": [3]}),
    );
}

#[test]
fn root_takes_another_users_rights_for_a_while() {
    as_root(|s| {
        let nobody = Owner { uid: NOBODY, gid: NOBODY, groups: Vec::new() };
        let write = || fs::write(s.name("new"), "");
        assert_eq!(error(nobody.with_rights(write).unwrap()).kind(), ErrorKind::PermissionDenied);
        write().unwrap();
    });
}
