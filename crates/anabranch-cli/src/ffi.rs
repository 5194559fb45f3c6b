//! What the standard library lacks: catching Ctrl-C, and the width of the terminal.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::zeroed;
use std::sync::atomic::{AtomicBool, Ordering};

static PRESSED: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(_: c_int) {
    PRESSED.store(true, Ordering::Relaxed);
}

/// Turns SIGINT into a flag while it lives. Then the host, which may be Python, gets it back.
pub struct CtrlC {
    signal: c_int,
    previous: libc::sigaction,
}

impl CtrlC {
    pub fn catch() -> Self {
        Self::forget();
        Self::on(libc::SIGINT)
    }

    #[cfg(feature = "server")]
    pub fn also_on_sigterm() -> Self {
        Self::on(libc::SIGTERM)
    }

    fn on(signal: c_int) -> Self {
        // SAFETY: zeroes are a valid `sigaction`, and the handler only stores to an atomic.
        unsafe {
            // There is no `SA_RESTART`, so that a read of standard input ends too.
            let (mut action, mut previous): (libc::sigaction, _) = (zeroed(), zeroed());
            action.sa_sigaction = on_signal as extern "C" fn(c_int) as libc::sighandler_t;
            libc::sigaction(signal, &action, &mut previous);
            Self { signal, previous }
        }
    }

    pub fn was_pressed() -> bool {
        PRESSED.load(Ordering::Relaxed)
    }

    pub fn forget() {
        PRESSED.store(false, Ordering::Relaxed);
    }
}

impl Drop for CtrlC {
    fn drop(&mut self) {
        // SAFETY: this is the action that the system handed out.
        unsafe { libc::sigaction(self.signal, &self.previous, std::ptr::null_mut()) };
    }
}

/// `None` if standard output is not a terminal, or one that does not know its size.
pub fn terminal_columns() -> Option<usize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes one `winsize`, and nothing if it fails.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size) };
    (size.ws_col > 0).then_some(size.ws_col.into())
}
