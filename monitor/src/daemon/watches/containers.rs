//! The names of Docker's and Podman's containers, from their own files. Their services cannot be asked while
//! they are starting one.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::sys::file;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// The id of the container whose cgroup is at `dir`, if it is one's.
pub(super) fn id_at(dir: &Path) -> Option<&str> {
    let name = dir.file_name()?.to_str()?.trim_end_matches(".scope");
    let id = name.strip_prefix("docker-").or(name.strip_prefix("libpod-")).unwrap_or(name);
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

pub(super) fn name_of(id: &str) -> Option<String> {
    let text = |value: &Value| Some(value.as_str()?.trim_start_matches('/').to_owned());
    let docker = || {
        let settings = read("/etc/docker/daemon.json".as_ref()).unwrap_or_default();
        let dir = PathBuf::from(settings["data-root"].as_str().unwrap_or("/var/lib/docker"));
        text(&read(&dir.join(format!("containers/{id}/config.v2.json")))?["Name"])
    };
    let podman = |list| {
        let all = read(&Path::new("/var/lib/containers/storage/overlay-containers").join(list))?;
        text(&all.as_array()?.iter().find(|it| it["id"] == id)?["names"][0])
    };
    docker()
        .or_else(|| ["containers.json", "volatile-containers.json"].into_iter().find_map(podman))
}

fn read(path: &Path) -> Option<Value> {
    serde_json::from_slice(&file::read_up_to(path, MAX_FILE_BYTES).ok()??).ok()
}
