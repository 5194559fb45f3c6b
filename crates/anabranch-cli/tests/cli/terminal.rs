//! Runs the command on a pseudo-terminal of 80 columns.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::null_mut;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: Receiver<u8>,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let mut size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        let (mut ours, mut theirs) = (0, 0);
        // SAFETY: on success `openpty` gives two descriptors that nothing else owns.
        let (keyboard, device) = unsafe {
            assert_eq!(
                libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), &raw mut size),
                0
            );
            (File::from_raw_fd(ours), File::from_raw_fd(theirs))
        };
        let copy = || device.try_clone().unwrap();
        command.stdin(copy()).stdout(copy()).stderr(copy());
        // SAFETY: both calls are allowed between fork and exec. With them Ctrl-C sends SIGINT.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY as _, 0);
                Ok(())
            });
        }
        let (sender, screen) = channel();
        let output = std::io::BufReader::new(keyboard.try_clone().unwrap());
        std::thread::spawn(move || {
            output.bytes().map_while(Result::ok).try_for_each(|byte| sender.send(byte))
        });
        Self { child: command.spawn().unwrap(), keyboard, screen }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Reads up to and including `text`.
    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        let mut seen = Vec::new();
        while !seen.ends_with(text.as_bytes()) {
            let Ok(byte) = self.screen.recv_timeout(PATIENCE) else {
                panic!("no {text:?} in {:?}", String::from_utf8_lossy(&seen));
            };
            seen.push(byte);
        }
        self
    }

    #[track_caller]
    pub fn succeeds(&mut self) {
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
