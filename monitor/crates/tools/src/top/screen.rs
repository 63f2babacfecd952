//! What is shown and chosen, and what each key does. A choice goes by id, so that a list which moves under the cursor
//! can't turn a key on something else.

use ratatui::crossterm::event::KeyCode;
use sandwatch_core::{
    approvals::Answer,
    model::{Action, Alert, Scope},
};
use sandwatch_runtime::control::{Request, Wanted};

use super::feed::{Call, News, Order, Sandbox, State, Waiting};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Pane {
    #[default]
    Sandboxes,
    Alerts,
    Waiting,
}

/// What a person must see whole before deciding on it.
pub enum Dialog {
    Request(Box<Waiting>),
    Alert(Box<Alert>),
}

#[derive(Default)]
pub struct Screen {
    pub state: State,
    pub pane: Pane,
    pub dialog: Option<Dialog>,
    /// The dialog's first line that is shown.
    pub scroll: u16,
    /// The view has shown the dialog's last line.
    pub is_read: bool,
    pub outcome: Option<String>,
    /// An id for each pane.
    chosen: [Option<String>; 3],
}

impl Screen {
    pub fn update(&mut self, news: News) {
        match news {
            News::State(state) => self.state = state,
            News::Outcome(text) => self.outcome = Some(text),
        }
        // Else a new sandbox that sorts first would become the chosen one.
        self.chosen[Pane::Sandboxes as usize] =
            self.sandbox().map(|it| it.listed.sandbox.id.clone());
    }

    fn ids(&self, pane: Pane) -> Vec<&String> {
        match pane {
            Pane::Sandboxes => {
                self.state.sandboxes.iter().map(|it| &it.listed.sandbox.id).collect()
            }
            Pane::Alerts => self.alerts().iter().map(|it| &it.id).collect(),
            Pane::Waiting => self.state.waiting.iter().map(|it| &it.call.id).collect(),
        }
    }

    /// The chosen row. At first that is the top one, or of the alerts the latest.
    pub fn position(&self, pane: Pane) -> Option<usize> {
        let ids = self.ids(pane);
        let last = ids.len().checked_sub(1)?;
        let chosen = ids.iter().position(|it| Some(*it) == self.chosen[pane as usize].as_ref());
        Some(chosen.unwrap_or(if pane == Pane::Alerts { last } else { 0 }))
    }

    pub fn sandbox(&self) -> Option<&Sandbox> {
        self.state.sandboxes.get(self.position(Pane::Sandboxes)?)
    }

    fn has_activity(&self) -> bool {
        self.sandbox().is_some_and(|it| it.listed.sandbox.id == self.state.activity.sandbox)
    }

    pub fn calls(&self) -> &[Call] {
        if self.has_activity() { &self.state.activity.calls } else { &[] }
    }

    pub fn alerts(&self) -> &[Alert] {
        if self.has_activity() { &self.state.activity.alerts } else { &[] }
    }

    pub fn press(&mut self, key: KeyCode) -> Option<Order> {
        self.outcome = None;
        let step = match key {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -10,
            KeyCode::PageDown => 10,
            _ => 0,
        };
        if self.dialog.is_some() {
            self.scroll = self.scroll.saturating_add_signed(step);
            let order = self.decide(key);
            self.dialog.take_if(|_| order.is_some() || key == KeyCode::Esc);
            return order;
        }
        match key {
            KeyCode::Tab => {
                self.pane = [Pane::Alerts, Pane::Waiting, Pane::Sandboxes][self.pane as usize];
            }
            KeyCode::Enter if self.pane == Pane::Alerts => self.open(Pane::Alerts),
            KeyCode::Enter | KeyCode::Char('w') => self.open(Pane::Waiting),
            KeyCode::Char('a') => self.open(Pane::Alerts),
            KeyCode::Char('f') => return self.act(Action::Freeze, "Froze"),
            KeyCode::Char('r') => return self.act(Action::Resume, "Resumed"),
            _ if step != 0 => {
                let (ids, at) = (self.ids(self.pane), self.position(self.pane)?);
                self.chosen[self.pane as usize] =
                    Some(ids[at.saturating_add_signed(step.into()).min(ids.len() - 1)].clone());
            }
            _ => {}
        }
        None
    }

    fn open(&mut self, pane: Pane) {
        let dialog = |at: usize| match pane {
            Pane::Alerts => Dialog::Alert(self.alerts()[at].clone().into()),
            _ => Dialog::Request(self.state.waiting[at].clone().into()),
        };
        (self.dialog, self.scroll, self.is_read) = (self.position(pane).map(dialog), 0, false);
    }

    fn act(&self, action: Action, done: &str) -> Option<Order> {
        let Sandbox { listed, monitor } = self.sandbox()?;
        let request = Request::Act { id: listed.sandbox.id.clone(), action };
        Some(Order {
            monitor: monitor.clone(),
            request,
            done: format!("{done} {}", listed.sandbox.name),
        })
    }

    fn decide(&self, key: KeyCode) -> Option<Order> {
        match (self.dialog.as_ref()?, key.as_char()?) {
            (Dialog::Request(waiting), key) => {
                let Waiting { call, monitor } = &**waiting;
                let (reply, done) = match key {
                    'y' if self.is_read => (Answer::Approve(Scope::Once), "Approved once"),
                    's' if self.is_read => {
                        (Answer::Approve(Scope::Session), "Approved for the session")
                    }
                    'n' => (Answer::Deny(None), "Denied"),
                    _ => return None,
                };
                Some(Order {
                    monitor: monitor.clone(),
                    request: Request::Answer { id: call.id.clone(), reply },
                    done: format!("{done}: {}", call.id),
                })
            }
            (Dialog::Alert(alert), 'y') if self.is_read => {
                let Sandbox { listed, monitor } =
                    self.sandbox().filter(|it| alert.id.starts_with(&it.listed.sandbox.id))?;
                let request = Request::Allow {
                    id: listed.sandbox.id.clone(),
                    wanted: Wanted::Alert(alert.id.clone()),
                    saves: false,
                };
                Some(Order { monitor: monitor.clone(), request, done: "Allowed".into() })
            }
            (Dialog::Alert(_), _) => None,
        }
    }
}
