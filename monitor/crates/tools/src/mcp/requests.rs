//! The client's side of the conversation. A tool call goes on to the server only with the monitor's permission.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use sandwatch_harness::json::{is_modest, parse};
use sandwatch_runtime::control::ingest;
use serde_json::{Value, json};

use super::{
    announce::{Announcer, Permission},
    relay::{self, Outlet},
    skim::Skimmer,
};

/// The longest line that still fits in a request to the monitor.
const MAX_LINE: usize = ingest::MAX_BODY - (64 << 10);
/// Later messages overtake a call that has had no answer for this long.
const IN_ORDER: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Requests {
    pub announcer: Arc<Announcer>,
    pub to_server: Arc<Outlet>,
    pub to_client: Arc<Outlet>,
}

fn is_call(message: &Value) -> bool {
    message["method"] == "tools/call"
}

impl Requests {
    /// Returns when either side has closed.
    #[allow(clippy::needless_pass_by_value, reason = "returning closes it")]
    pub fn relay(&self, from: OwnedFd) {
        let (mut buffer, mut line) = (vec![0; 64 << 10], Vec::new());
        // Follows a line that is too long to keep, and says whether that may pass.
        let mut long: Option<(Skimmer, bool)> = None;
        'all: while let Ok(length @ 1..) = relay::read(&from, None, &mut buffer) {
            for piece in buffer[..length].split_inclusive(|byte| *byte == b'\n') {
                line.extend(piece);
                let is_whole = piece.ends_with(b"\n");
                if line.len() > MAX_LINE && long.is_none() {
                    long = Some((Skimmer::default(), !ingest::is_gated()));
                }
                let is_open = match &mut long {
                    Some((skimmer, passes)) => self.long_piece(&line, skimmer, *passes),
                    None if is_whole => self.line(&line),
                    None => continue,
                };
                line.clear();
                long.take_if(|_| is_whole);
                if !is_open {
                    break 'all;
                }
            }
        }
        if !line.is_empty() {
            self.line(&line);
        }
        self.to_server.close();
    }

    fn long_piece(&self, piece: &[u8], skimmer: &mut Skimmer, passes: bool) -> bool {
        skimmer.take(piece);
        let outline = piece.ends_with(b"\n").then(|| skimmer.finish()).flatten();
        for message in outline.iter().flat_map(relay::messages) {
            if passes {
                self.announcer.client_sent(message);
            } else {
                self.refuse(message, "sandwatch denied this call: it is too large to judge.");
            }
        }
        !passes || self.to_server.write(piece)
    }

    /// Handles a whole line, and returns whether the server's input is still open.
    fn line(&self, line: &[u8]) -> bool {
        if !is_modest(line) {
            return self.long_piece(line, &mut Skimmer::default(), !ingest::is_gated());
        }
        let Some(parsed) = parse(line) else {
            // The server might find a call in what the proxy can't read.
            return ingest::is_gated() || self.to_server.write(line);
        };
        let messages = relay::messages(&parsed);
        if !(messages.iter().any(is_call) && ingest::is_gated()) {
            let mut skimmer = Skimmer::default();
            skimmer.take(line);
            for message in skimmer.finish().iter().flat_map(relay::messages) {
                self.announcer.client_sent(message);
            }
            return self.to_server.write(line);
        }
        messages.iter().all(|message| {
            let own = if parsed.is_array() { format!("{message}\n").into() } else { line.to_vec() };
            if is_call(message) {
                self.gate(message.clone(), own);
                return true;
            }
            self.announcer.client_sent(message);
            self.to_server.write(&own)
        })
    }

    fn gate(&self, message: Value, line: Vec<u8>) {
        let (done, is_done) = mpsc::channel::<()>();
        let (requests, id) = (self.clone(), json!({"id": message["id"], "method": "tools/call"}));
        let started = thread::Builder::new().spawn(move || {
            match requests.announcer.ask(&message) {
                Permission::Given => drop(requests.to_server.write(&line)),
                Permission::Refused(why) => requests.refuse(&message, &why),
                Permission::Cancelled => {}
            }
            drop(done);
        });
        if started.is_err() {
            self.refuse(&id, "sandwatch denied this call: its proxy is out of threads.");
        }
        let _ = is_done.recv_timeout(IN_ORDER);
    }

    fn refuse(&self, request: &Value, why: &str) {
        let mut answer = json!({"jsonrpc": "2.0", "id": request["id"]});
        if is_call(request) {
            // Revision 2026-07-28 requires `resultType`, and the earlier ones allow any further field.
            let content = json!([{"type": "text", "text": why}]);
            answer["result"] =
                json!({"resultType": "complete", "content": content, "isError": true});
        } else {
            answer["error"] = json!({"code": -32600, "message": why});
        }
        if !request["id"].is_null() && request["method"].is_string() {
            self.to_client.write(format!("{answer}\n").as_bytes());
        }
    }
}
