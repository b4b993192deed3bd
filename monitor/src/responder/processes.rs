//! Stops some of a session's processes.

use std::collections::{HashMap, HashSet};

use rustix::process::Signal;

use crate::files::{Members, process_stat, wait_for_threads};
use crate::sys::ProcessId;
use crate::sys::pidfd::Pidfd;

/// How many generations of a process that keeps forking are chased.
const MAX_SWEEPS: usize = 64;

/// Kills `offenders` and their descendants, but neither `clients` nor what runs beneath those.
/// Returns how many it killed.
pub(crate) fn stop(
    members: &Members,
    offenders: &[ProcessId],
    clients: &HashSet<ProcessId>,
) -> usize {
    let mut held: HashMap<u32, Pidfd> = HashMap::new();
    for _ in 0..MAX_SWEEPS {
        let inside = members.pids();
        let before = held.len();
        for &pid in &inside {
            let Some(seen) = process_stat(pid).filter(|_| !held.contains_key(&pid)) else {
                continue;
            };
            let id = ProcessId { pid, start: seen.starttime };
            let parent = seen.ppid.cast_unsigned();
            if clients.contains(&id) || !(offenders.contains(&id) || held.contains_key(&parent)) {
                continue;
            }
            let Some(process) = Pidfd::of(id) else { continue };
            // A stopped process forks no more and keeps its children, where a dead one would hand
            // them to init. The session's command is not stopped: `run` would stop with it.
            if parent == 1 || inside.contains(&parent) {
                process.signal(Signal::STOP);
            }
            held.insert(pid, process);
        }
        if held.len() == before {
            break;
        }
        // A fork that was under way when the signal came still goes through.
        wait_for_threads(held.keys().copied());
    }
    held.values().filter(|process| process.signal(Signal::KILL)).count()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{BufRead as _, BufReader};
    use std::process::{Command, Stdio};

    use super::*;
    use crate::bpf::MovedProcesses;

    #[test]
    fn only_the_offender_and_its_children_in_the_cgroup_are_killed() {
        let script = "for i in 1 2 3; do cat <&3 >/dev/null & echo $!; done 3<&0; wait";
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = command.spawn().unwrap();
        let _until_the_test_ends = shell.stdin.take();
        let id = |pid| ProcessId { pid, start: process_stat(pid).unwrap().starttime };
        let mut lines = BufReader::new(shell.stdout.take().unwrap()).lines();
        let [child, client, moved_out] =
            [(); 3].map(|()| id(lines.next().unwrap().unwrap().parse().unwrap()));
        let offender = id(shell.id());
        let cgroup = tempfile::tempdir().unwrap();
        let inside = format!("{}\n{}\n{}\n", offender.pid, child.pid, client.pid);
        fs::write(cgroup.path().join("cgroup.procs"), inside).unwrap();
        let clients = HashSet::from([client]);

        let members = Members { cgroup: cgroup.path().into(), moved: MovedProcesses::default() };
        let namesake = ProcessId { start: offender.start - 1, ..offender };
        assert_eq!(stop(&members, &[namesake, moved_out, client], &clients), 0);
        assert_eq!(stop(&members, &[offender], &clients), 2);
        assert_eq!(shell.wait().unwrap().code(), None);
        for spared in [client, moved_out] {
            assert!(process_stat(spared.pid).is_some_and(|stat| stat.state != 'Z'));
        }
    }
}
