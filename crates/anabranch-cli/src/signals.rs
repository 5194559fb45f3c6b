//! Ctrl-C and SIGTERM, turned into a flag that running work checks.
//!
//! The handlers stay for the life of the process. A system call that one interrupts is restarted, so
//! whatever may wait for ever needs a timeout, or a thread of its own.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts;

static RECEIVED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch_ctrl_c() {
    catch(consts::SIGINT);
}

#[cfg(feature = "server")]
pub fn catch_sigterm() {
    catch(consts::SIGTERM);
}

fn catch(signal: c_int) {
    signal_hook::flag::register(signal, RECEIVED.clone()).expect("this signal can be caught");
}

pub fn received() -> bool {
    RECEIVED.load(Ordering::Relaxed)
}

pub fn forget() {
    RECEIVED.store(false, Ordering::Relaxed);
}
