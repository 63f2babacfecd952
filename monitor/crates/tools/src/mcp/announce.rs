//! Follows the calls in flight, and tells the monitor of each one's start and end.

use std::{
    collections::VecDeque,
    env, io, process,
    sync::Mutex,
    time::{Duration, SystemTime},
};

use sandwatch_core::{model::Status, policy::Approvals, sync::lock};
use sandwatch_harness::{
    HARNESSES, json,
    mcp::{ACCEPTED, News, REFUSED, ROUTE},
};
use sandwatch_runtime::control::ingest;
use serde_json::Value;

/// How long a message is held up for a monitor that does not answer.
const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_IN_FLIGHT: usize = 1024;
const MAX_ID: usize = 256;

pub enum Permission {
    Given,
    /// Holds the reason to give the model.
    Refused(String),
    /// The client wants no answer any more.
    Cancelled,
}

pub struct Announcer {
    server: String,
    /// Keeps the call ids that this proxy generates distinct from another proxy's.
    tag: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    has_monitor: bool,
    calls: u64,
    /// Each JSON-RPC request's id, with its call's id. Oldest first.
    in_flight: VecDeque<(Value, String)>,
}

impl Announcer {
    pub fn start(server: String) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_micros();
        let state = Mutex::new(State { has_monitor: notify(&News::Start), ..State::default() });
        Self { server, tag: format!("{:x}{now:05x}", process::id()), state }
    }

    pub fn client_sent(&self, message: &Value) {
        let params = &message["params"];
        match message["method"].as_str() {
            Some("tools/call") => self.begin(&message["id"], params),
            Some("notifications/cancelled") => {
                self.end(&params["requestId"], Status::Error, &Value::Null);
            }
            _ => {}
        }
    }

    pub fn server_sent(&self, message: &Value) {
        // The server numbers its own requests apart from the client's.
        if message.get("method").is_none() {
            let failed = !message["error"].is_null() || message["result"]["isError"] == true;
            let output = message.get("result").unwrap_or(&message["error"]);
            self.end(&message["id"], if failed { Status::Error } else { Status::Ok }, output);
        }
    }

    fn begin(&self, request: &Value, params: &Value) {
        let mut state = lock(&self.state);
        // Outside a sandbox, anything may listen at the ingest endpoint's address. It must not be given the arguments.
        state.has_monitor = state.has_monitor || notify(&News::Start);
        if state.has_monitor
            && let Some((_, news)) = self.register(&mut state, request, params)
        {
            notify(&news);
        }
    }

    /// Waits for the monitor's decision on a call, in a sandbox whose policy gates calls.
    pub fn ask(&self, message: &Value) -> Permission {
        let taken = self.register(&mut lock(&self.state), &message["id"], &message["params"]);
        let Some((id, news)) = taken else {
            return Permission::Refused("sandwatch denied this call: it names no tool.".into());
        };
        let answer = post(&news, Approvals::LONGEST + Duration::from_mins(1));
        let mut state = lock(&self.state);
        let Some(at) = state.in_flight.iter().position(|(_, it)| *it == id) else {
            return Permission::Cancelled;
        };
        let why = match answer {
            Ok((200, reply)) if reply == ACCEPTED => return Permission::Given,
            Ok((200, reply)) => {
                json::parse(&reply).and_then(|it| it[REFUSED].as_str().map(Into::into))
            }
            Ok((status, reply)) => Some(format!(
                "sandwatch denied this call: its monitor did not take it ({status}): {}",
                String::from_utf8_lossy(&reply).trim()
            )),
            Err(_) => None,
        };
        state.in_flight.remove(at);
        let unreachable = || "sandwatch denied this call: its monitor can't be reached.".into();
        Permission::Refused(why.unwrap_or_else(unreachable))
    }

    /// Records a call as in flight. Returns its id, and the announcement for the monitor.
    fn register(
        &self,
        state: &mut State,
        request: &Value,
        params: &Value,
    ) -> Option<(String, News)> {
        let is_request = request.is_string() || request.is_number();
        let tool = params["name"].as_str().filter(|_| is_request)?;
        if state.in_flight.len() >= MAX_IN_FLIGHT
            && let Some((_, id)) = state.in_flight.pop_front()
        {
            notify(&News::Result { id, status: Status::Error, output: Value::Null });
        }
        state.calls += 1;
        let given = HARNESSES.iter().find_map(|it| params["_meta"][it.mcp_call_id?].as_str());
        let id = given
            .filter(|id| (1..=MAX_ID).contains(&id.len()))
            .map_or_else(|| format!("~mcp-{}-{}", self.tag, state.calls), str::to_owned);
        state.in_flight.push_back((request.clone(), id.clone()));
        let news = News::Call {
            id: id.clone(),
            session: HARNESSES.iter().find_map(|it| env::var(it.variables.mcp_session?).ok()),
            tool: format!("mcp__{}__{tool}", self.server),
            input: params["arguments"].clone(),
        };
        Some((id, news))
    }

    fn end(&self, request: &Value, status: Status, output: &Value) {
        let mut state = lock(&self.state);
        let at = state.in_flight.iter().position(|(known, _)| known == request);
        if let Some((_, id)) = at.and_then(|at| state.in_flight.remove(at)) {
            notify(&News::Result { id, status, output: output.clone() });
        }
    }

    /// Reports every call in flight as failed, once the server is gone.
    pub fn end_all(&self) {
        for (_, id) in lock(&self.state).in_flight.drain(..) {
            if !notify(&News::Result { id, status: Status::Error, output: Value::Null }) {
                return;
            }
        }
    }
}

fn post(news: &News, timeout: Duration) -> io::Result<(u16, Vec<u8>)> {
    ingest::post(ROUTE, &serde_json::to_vec(news)?, false, || timeout)
}

/// Posts to the monitor, and returns whether one accepted the message.
fn notify(news: &News) -> bool {
    post(news, TIMEOUT).is_ok_and(|(status, reply)| status == 200 && reply == ACCEPTED)
}
