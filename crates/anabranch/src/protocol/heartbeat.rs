//! A client's background thread. It keeps the session alive only while that holds something, so an
//! idle client lets its server scale to zero.

use std::sync::Weak;
use std::time::Duration;

use super::client::Client;

const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(10);
const IDLE_LANE: Duration = Duration::from_secs(10);

pub(super) fn start(client: Weak<Client>, heartbeat: Duration) {
    let keep = move || {
        loop {
            std::thread::sleep(heartbeat.max(SHORTEST_HEARTBEAT));
            let Some(client) = client.upgrade().filter(|it| it.require_open().is_ok()) else {
                return;
            };
            client.close_lanes_idle_for(IDLE_LANE);
            if client.handles.need_the_session() || client.handles.has_released() {
                // The next real call reports a server that is gone.
                let _ = client.ping();
            }
        }
    };
    // Without it, the server ends what the client leaves unused, and the next use says so.
    let _ = std::thread::Builder::new().name("anabranch-heartbeat".into()).spawn(keep);
}
