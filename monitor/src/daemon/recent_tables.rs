//! The last few tables that sessions began with. Compiling one is half of a start, and the next session of
//! a project mostly has the same rules.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::policies::Table;
use crate::records::{Grant, Rules};
use crate::sys::budget::weigh;
use crate::sys::{Account, lock};

/// They count against no budget, so they are few and small.
const MAX_TABLES: usize = 4;
const MAX_BYTES_EACH: usize = 1 << 20;

static RECENT: Mutex<VecDeque<Compiled>> = Mutex::new(VecDeque::new());

struct Compiled {
    /// Or a user could tell from the time of a start what rules another has.
    account: Account,
    rules: Rules,
    grants: Vec<Grant>,
    table: Table,
}

pub(super) fn find(account: Account, rules: &Rules, grants: &[Grant]) -> Option<Table> {
    let is_it = |it: &&Compiled| it.account == account && it.rules == *rules && it.grants == grants;
    lock(&RECENT).iter().find(is_it).map(|it| it.table.clone())
}

/// `table` must not be paid for yet, or the charge would last as long as it is kept.
pub(super) fn keep(account: Account, rules: Rules, grants: Vec<Grant>, table: &Table) {
    if size_of_val(table.cells()) + weigh(&(&rules, &grants)) <= MAX_BYTES_EACH {
        let mut recent = lock(&RECENT);
        recent.truncate(MAX_TABLES - 1);
        recent.push_front(Compiled { account, rules, grants, table: table.clone() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::{Area, AreaKind, GrantKind};

    #[test]
    fn a_table_is_found_only_for_the_same_user_rules_and_grants() {
        let areas = vec![Area { kind: AreaKind::Root, globs: vec!["/p/**".into()] }];
        let rules = Rules { areas, ..Rules::default() };
        let table = Table::compile(&rules, &[]).unwrap();
        keep(Account(7001), rules.clone(), Vec::new(), &table);
        assert_eq!(find(Account(7001), &rules, &[]), Some(table));

        let until = jiff::Timestamp::MAX;
        let grant = Grant { kind: GrantKind::Unlock, paths: vec!["/q".into()], until };
        assert_eq!(find(Account(7001), &rules, &[grant]), None);
        assert_eq!(find(Account(7001), &Rules::default(), &[]), None);
        assert_eq!(find(Account(7002), &rules, &[]), None);
    }
}
