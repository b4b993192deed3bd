//! A mount namespace, as `mountinfo` lists it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt as _;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::BytePath;

/// One mount.
pub(crate) struct Mount {
    pub id: u64,
    /// The superblock's device, as the kernel packs it.
    pub device: u32,
    /// The directory of the filesystem that it shows.
    pub root: PathBuf,
    pub point: PathBuf,
    pub filesystem: String,
}

/// The mounts of a process, or of `"self"`. procfs's reader would stop at a name that is not UTF-8.
pub(crate) fn of(process: &str) -> io::Result<Vec<Mount>> {
    let text = fs::read(format!("/proc/{process}/mountinfo"))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mount> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let text = |index: usize| str::from_utf8(fields.get(index)?).ok();
    let (major, minor) = text(2)?.split_once(':')?;
    Some(Mount {
        id: text(0)?.parse().ok()?,
        device: major.parse::<u32>().ok()? << 20 | minor.parse::<u32>().ok()?,
        root: unescape(fields.get(3)?),
        point: unescape(fields.get(4)?),
        filesystem: text(fields.iter().position(|field| field == b"-")? + 1)?.into(),
    })
}

/// Undoes the `\040` with which the kernel writes white space and backslashes.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

/// The ids of the mounts that show guarded files under a second, unguarded name.
///
/// The survey leaves them out, so a change made through one is named by its first name.
pub(crate) fn aliases(mounts: &[Mount], guarded: &[BytePath]) -> Vec<u64> {
    let holders: HashSet<&Path> = guarded.iter().flat_map(|file| file.ancestors()).collect();
    // A namespace can have thousands of mounts, and few of them lie on the way to a guarded file.
    let mut on_the_way: HashMap<_, HashSet<&Path>> = HashMap::new();
    for mount in mounts.iter().filter(|it| holders.contains(&*it.point)) {
        on_the_way.entry((mount.device, &*mount.root)).or_default().insert(&mount.point);
    }
    let is_alias = |mount: &Mount| {
        let shows_guarded = |top: &Path| {
            let rest = mount.root.strip_prefix(top).unwrap_or(top);
            let mut points = on_the_way.get(&(mount.device, top)).into_iter().flatten();
            points.any(|point| holders.contains(&*point.join(rest)))
        };
        !holders.contains(&*mount.point) && mount.root.ancestors().any(shows_guarded)
    };
    mounts.iter().filter(|mount| is_alias(mount)).map(|mount| mount.id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_second_name_for_guarded_files_is_an_alias() {
        let mounts: Vec<_> = [
            "1 0 8:1 / / rw - ext4 /dev/a rw",
            "2 1 8:1 /data/my\\040work /work rw shared:1 - ext4 /dev/a rw",
            "3 2 8:1 /data/my\\040work/.harness /work/alias rw - ext4 /dev/a rw",
            "4 2 8:1 /volumes/modules /work/node_modules rw - ext4 /dev/a rw",
            "5 1 0:9 / /tmp rw - tmpfs tmpfs rw",
            "6 5 8:1 / /tmp/all rw - ext4 /dev/a rw",
        ]
        .iter()
        .map(|line| parse(line.as_bytes()).unwrap())
        .collect();
        assert_eq!(mounts[1].root, Path::new("/data/my work"));
        assert_eq!(mounts[1].device, 8 << 20 | 1);
        assert_eq!(aliases(&mounts, &["/work/.harness/hooks/gate.sh".into()]), [3, 6]);
    }
}
