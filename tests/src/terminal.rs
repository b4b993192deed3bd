//! A program in a pseudo-terminal, and the screen that a person would see.

use std::fs::File;
use std::io::{Read as _, Write as _};
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Uid, ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::pid_namespace;
use crate::process::{describe, shell_status};
use crate::wait::{exit_timeout, poll};

const SIZE: Winsize = Winsize { ws_row: 50, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };

/// How long a key gets to take effect before it is pressed again.
const KEY_REPEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A running program with a terminal of its own. It is killed on drop.
pub struct Terminal {
    pub(crate) command: String,
    child: Child,
    display: Arc<Display>,
}

struct Display {
    master: File,
    /// The screen, and every byte that went to it.
    state: Mutex<(vt100::Parser<Answers>, Vec<u8>)>,
}

impl Terminal {
    /// Starts `command`, which runs as `uid`, as the leader of a new terminal session.
    pub fn start(mut command: Command, uid: u32) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        tcsetwinsize(&master, SIZE).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
        rustix::fs::fchown(&slave, Some(Uid::from_raw(uid)), None).unwrap();
        let stream = || Stdio::from(slave.try_clone().unwrap());
        command.stdin(stream()).stdout(stream()).stderr(stream()).env("TERM", "xterm-256color");
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&slave))?)) };
        let child = pid_namespace::spawn(&mut command).unwrap();

        let [rows, columns] = [SIZE.ws_row, SIZE.ws_col].map(|n| n.try_into().unwrap());
        let screen = vt100::Parser::new_with_callbacks(rows, columns, 0, Answers::default());
        let display = Arc::new(Display { master, state: Mutex::new((screen, Vec::new())) });
        let shared = display.clone();
        thread::spawn(move || {
            while shared.update() {
                let mut readable = [PollFd::new(&shared.master, PollFlags::IN)];
                let _ = rustix::event::poll(&mut readable, None);
            }
        });
        Self { command: describe(&command), child, display }
    }

    /// The text on the screen now.
    pub fn screen(&self) -> String {
        self.display.update();
        let text = self.display.state.lock().unwrap().0.screen().contents();
        text.lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
    }

    /// All that was ever written to it, escape sequences included.
    pub fn transcript(&self) -> String {
        self.display.update();
        String::from_utf8_lossy(&self.display.state.lock().unwrap().1).into_owned()
    }

    /// Types `keys`, in which `\r` is Enter.
    pub fn press(&self, keys: &str) {
        // A program that has exited is reported by the next wait, with its screen.
        let _ = (&self.display.master).write_all(keys.as_bytes());
    }

    /// Presses `keys` again and again until the screen meets `condition` or the program exits. A TUI
    /// ignores keys that come sooner than a person's could.
    #[track_caller]
    pub fn press_until(&mut self, keys: &str, mut condition: impl FnMut(&str) -> bool) {
        let mut next_press = Instant::now();
        let taken = poll(exit_timeout(), || {
            let done = self.status().is_some() || condition(&self.screen());
            if !done && Instant::now() >= next_press {
                self.press(keys);
                next_press = Instant::now() + KEY_REPEAT_INTERVAL;
            }
            done.then_some(())
        });
        assert!(taken.is_some(), "{keys:?} had no effect on {self:?}");
    }

    /// Answers a dialog: waits until the screen shows `words`, and presses `keys` until they go.
    #[track_caller]
    pub fn answer(&mut self, words: &str, keys: &str) {
        self.wait_for_screen(words);
        self.press_until(keys, |screen| !screen.contains(words));
    }

    /// Its exit status as a shell shows it, once it has exited.
    pub fn status(&mut self) -> Option<i32> {
        self.child.try_wait().unwrap().map(shell_status)
    }

    /// Waits until the screen shows `words`.
    #[track_caller]
    pub fn wait_for_screen(&mut self, words: &str) {
        self.wait_until(words, |screen| screen.contains(words));
    }

    /// Waits for a `condition` of the screen, but no longer than the program runs.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&str) -> bool) {
        let held = poll(exit_timeout(), || {
            let exited = self.status().is_some();
            let holds = condition(&self.screen());
            (holds || exited).then_some(holds)
        });
        assert!(held == Some(true), "timeout or exit before {what:?} from {self:?}");
    }
}

impl Display {
    /// Takes in what the program has written, and says whether more can come.
    fn update(&self) -> bool {
        let (screen, transcript) = &mut *self.state.lock().unwrap();
        let start = transcript.len();
        let end = (&self.master).read_to_end(transcript);
        screen.process(&transcript[start..]);
        let _ = (&self.master).write_all(&std::mem::take(&mut screen.callbacks_mut().0));
        end.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    }
}

/// What the terminal owes a program that asked where the cursor is, or what kind of terminal it is.
#[derive(Default)]
struct Answers(Vec<u8>);

impl vt100::Callbacks for Answers {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        action: char,
    ) {
        let (row, column) = screen.cursor_position();
        match (prefix, parameters, action) {
            (None, [[6]], 'n') => {
                self.0.extend(format!("\x1b[{};{}R", row + 1, column + 1).bytes())
            }
            (None, _, 'c') => self.0.extend(b"\x1b[?1;2c"),
            _ => {}
        }
    }
}

impl fmt::Debug for Terminal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nscreen:\n{}", self.command, self.screen().trim_end())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
