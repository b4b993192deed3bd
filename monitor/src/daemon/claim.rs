//! The daemon's claim on its instance: the directories, the lock and the socket.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{
    DirBuilderExt as _, MetadataExt as _, OpenOptionsExt as _, PermissionsExt as _,
};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use rustix::process::geteuid;

use crate::protocol::{Connection, Request, with_short_path};
use crate::sys::{BytePath, HOME_VARIABLE, Instance};

/// How long a daemon that holds the lock may take to begin listening, or to finish exiting.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(90);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// Proof of being the instance's only daemon.
pub(crate) struct Claim {
    _lock: File,
}

impl Claim {
    /// Makes the instance's directories and locks it. `None` if another daemon serves it.
    pub(crate) fn take(instance: &Instance) -> Result<Option<Self>> {
        ensure!(
            geteuid().is_root(),
            "the daemon needs root to load its kernel programs: use `sudo systemctl start \
             agentwatch`, or `sudo agentwatch daemon`"
        );
        secure_directory(&instance.state_dir())?;
        secure_directory(&instance.run_dir())?;
        let path = BytePath::from(instance.run_dir().join("daemon.lock"));
        let lock = File::options().append(true).create(true).mode(0o600).open(&path);
        let lock = lock.with_context(|| format!("cannot open {path}"))?;
        let start = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Some(Self { _lock: lock })),
                Err(TryLockError::WouldBlock) => {}
                Err(error) => return Err(error).with_context(|| format!("cannot lock {path}")),
            }
            if is_served(instance) {
                return Ok(None);
            }
            let waited = start.elapsed();
            ensure!(waited < HANDOVER_TIMEOUT, "another daemon holds {path} and does not answer");
            // Ever less often, or on a slow machine many that wait starve the one that is loading.
            thread::sleep(SHORTEST_PAUSE.max(waited / 20));
        }
    }

    /// Listens on the instance's socket, which appears only once anyone can connect to it.
    pub(crate) fn listen(&self, instance: &Instance) -> Result<UnixListener> {
        let socket = instance.socket();
        let draft = socket.with_extension("new");
        let _ = fs::remove_file(&draft);
        let listen = || {
            let listener = with_short_path(&draft, |path| UnixListener::bind(path))?;
            listener.set_nonblocking(true)?;
            fs::set_permissions(&draft, Permissions::from_mode(0o666))?;
            fs::rename(&draft, &socket).map(|()| listener)
        };
        listen().with_context(|| format!("cannot listen on {}", BytePath::from(&*socket)))
    }
}

/// Whether a daemon answers. One that was just killed still takes connections for a moment.
fn is_served(instance: &Instance) -> bool {
    let Ok(Some(mut connection)) = Connection::open(instance) else { return false };
    connection.set_timeout(Some(Duration::from_secs(1))).is_ok()
        && connection.ask(&Request::Context).is_ok()
}

/// Makes `dir` if need be, and refuses it if anyone but root could plant a file in it.
fn secure_directory(dir: &Path) -> Result<()> {
    let name = BytePath::from(dir);
    let made = fs::DirBuilder::new().recursive(true).mode(0o755).create(dir);
    let metadata = made.and_then(|()| dir.metadata());
    let metadata = metadata.with_context(|| format!("cannot make the state directory {name}"))?;
    ensure!(
        metadata.uid() == 0 && metadata.mode() & 0o022 == 0,
        "the state directory {name} is writable by users other than root, who could forge its \
         records: run `chown root {name} && chmod go-w {name}`, or set {HOME_VARIABLE} to another"
    );
    // In a sticky directory, nobody else can rename what is root's.
    let is_safe = |it: fs::Metadata| {
        it.uid() == 0 && (it.is_symlink() || it.mode() & 0o022 == 0 || it.mode() & 0o1000 != 0)
    };
    let real = dir.canonicalize()?;
    let mut above = dir.ancestors().chain(real.ancestors());
    if let Some(open) = above.find(|it| !it.symlink_metadata().is_ok_and(is_safe)) {
        let open = BytePath::from(open);
        bail!(
            "users other than root can change {open}, and so could replace the state directory {name}: set {HOME_VARIABLE} to one that lies only in root's directories"
        );
    }
    Ok(())
}
