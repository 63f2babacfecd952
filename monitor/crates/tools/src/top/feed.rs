//! Asks the monitors and reads the history on a thread, so that a slow one never blocks the keys.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use sandwatch_core::{
    approvals::PendingCall,
    model::{Alert, ApprovalState, CallId, Detail, Status, Time},
    sync::lock,
};
use sandwatch_history::{
    describe::asked,
    store::{Archive, Filter},
};
use sandwatch_runtime::control::{
    Listed, Request, Response,
    client::{self, Monitor},
};

const INTERVAL: Duration = Duration::from_millis(300);
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CALLS: usize = 200;

pub struct Sandbox {
    pub listed: Listed,
    pub monitor: String,
}

#[derive(Clone)]
pub struct Waiting {
    pub call: PendingCall,
    pub monitor: String,
}

pub struct Call {
    pub id: CallId,
    pub time: Time,
    pub tool: String,
    pub asked: String,
    pub status: Option<Status>,
}

/// What the history has of one sandbox, oldest first.
#[derive(Default)]
pub struct Activity {
    pub sandbox: String,
    pub calls: Vec<Call>,
    pub alerts: Vec<Alert>,
}

#[derive(Default)]
pub struct State {
    pub sandboxes: Vec<Sandbox>,
    pub waiting: Vec<Waiting>,
    pub activity: Activity,
    pub problem: Option<String>,
}

pub enum News {
    State(State),
    /// How an order has gone.
    Outcome(String),
}

pub struct Order {
    pub monitor: String,
    pub request: Request,
    /// What to say if it works.
    pub done: String,
}

pub struct Feed {
    followed: Arc<Mutex<Option<String>>>,
    /// None only wakes the thread.
    orders: Sender<Option<Order>>,
    news: Receiver<News>,
}

impl Feed {
    pub fn start(state_dir: Option<PathBuf>) -> Result<Self> {
        let ((orders, inbox), (outbox, news)) = (mpsc::channel::<Option<Order>>(), mpsc::channel());
        let followed = Arc::<Mutex<Option<String>>>::default();
        let chosen = followed.clone();
        thread::Builder::new().spawn(move || {
            loop {
                let (began, id) = (Instant::now(), lock(&chosen).clone());
                let state = look(state_dir.as_deref(), id.as_deref());
                let _ = outbox.send(News::State(state.unwrap_or_else(|it| State {
                    problem: Some(format!("{it:#}")),
                    ..State::default()
                })));
                // A large history must not keep a core busy.
                match inbox.recv_timeout(INTERVAL.max(began.elapsed() * 4).min(TIMEOUT)) {
                    Ok(Some(order)) => drop(outbox.send(News::Outcome(
                        carry_out(order).unwrap_or_else(|it| format!("{it:#}")),
                    ))),
                    Ok(None) | Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(Self { followed, orders, news })
    }

    /// Chooses the sandbox whose activity is read.
    pub fn follow(&self, id: Option<String>) {
        let mut followed = lock(&self.followed);
        if *followed != id {
            *followed = id;
            let _ = self.orders.send(None);
        }
    }

    pub fn send(&self, order: Order) {
        let _ = self.orders.send(Some(order));
    }

    pub fn news(&self) -> impl Iterator<Item = News> {
        self.news.try_iter()
    }
}

fn carry_out(Order { monitor, request, done }: Order) -> Result<String> {
    let monitor = Monitor::named(&monitor);
    if matches!(request, Request::Allow { .. }) {
        return Ok(format!("{done}: {}", monitor.change(&request, TIMEOUT * 5)?.lines.join("; ")));
    }
    ensure!(monitor.command(&request, TIMEOUT * 5)?, "its monitor has ended");
    Ok(done)
}

fn look(state_dir: Option<&Path>, followed: Option<&str>) -> Result<State> {
    let monitors = client::monitors()?;
    let listed = |answer| if let Response::Sandboxes(all) = answer { Some(all) } else { None };
    let (mut found, failures) = client::survey(&monitors, &Request::List, TIMEOUT, listed);
    found.retain(|(it, _)| {
        state_dir.is_none()
            || it.status.state_dir.as_ref().and_then(|it| it.canonicalize().ok()).as_deref()
                == state_dir
    });
    found.sort_by_key(|(it, _)| (it.sandbox.name.clone(), it.sandbox.id.clone()));
    let sandboxes: Vec<_> = found
        .into_iter()
        .map(|(listed, it)| Sandbox { listed, monitor: it.name.clone() })
        .collect();

    let shown =
        monitors.iter().filter(|it| sandboxes.iter().any(|sandbox| sandbox.monitor == it.name));
    let shown: Vec<_> = shown.map(|it| Monitor::named(&it.name)).collect();
    let calls = |answer| if let Response::Waiting(calls) = answer { Some(calls) } else { None };
    let mut waiting: Vec<_> = client::survey(&shown, &Request::Waiting, TIMEOUT, calls)
        .0
        .into_iter()
        .map(|(call, it)| Waiting { call, monitor: it.name.clone() })
        .collect();
    waiting.sort_by_key(|it| it.call.expires);

    let chosen = sandboxes.iter().map(|it| &it.listed).find(|it| Some(&*it.sandbox.id) == followed);
    let read = chosen
        .and_then(|it| Some(activity(it.status.state_dir.as_ref()?, &it.sandbox.id)))
        .transpose();
    let problem =
        failures.first().map(|(it, _)| it).or(read.as_ref().err()).map(|it| format!("{it:#}"));
    Ok(State { sandboxes, waiting, activity: read.ok().flatten().unwrap_or_default(), problem })
}

fn activity(state_dir: &Path, sandbox: &str) -> Result<Activity> {
    let (archive, filter) =
        (Archive::open(state_dir)?, Filter { only_calls: true, ..Filter::default() });
    let mut all = Activity { sandbox: sandbox.into(), ..Activity::default() };
    for session in archive.sessions()?.iter().filter(|it| it.sandbox.id == sandbox) {
        all.alerts.extend(archive.alerts(session)?);
        for event in archive.events(session, &filter)? {
            let event = event?;
            match (event.call, event.detail) {
                (Some(call), Detail::Call { input }) => {
                    all.calls.push(Call {
                        id: call.id,
                        time: event.time,
                        tool: call.tool.to_string(),
                        asked: asked(&input),
                        status: None,
                    });
                }
                (Some(call), Detail::Result { status }) => all
                    .calls
                    .iter_mut()
                    .rfind(|it| it.id == call.id)
                    .into_iter()
                    .for_each(|it| it.status = Some(status)),
                _ => {}
            }
        }
    }
    all.calls.sort_by_key(|it| it.time);
    all.calls.drain(..all.calls.len().saturating_sub(MAX_CALLS));
    // A request has a pane of its own for as long as it waits.
    all.alerts.retain(|alert| {
        !alert.evidence.iter().any(
            |it| matches!(&it.detail, Detail::Decision(it) if it.standing == ApprovalState::Held),
        )
    });
    all.alerts.sort_by_key(|it| it.time);
    Ok(all)
}
