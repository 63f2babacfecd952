//! Calls that wait for a person.

use std::{collections::VecDeque, sync::mpsc::TryRecvError, time::Duration};

use anyhow::{Context, Result, ensure};
use sandwatch_core::{
    engine::Stopped,
    model::{Call, HoldRequest, Intent, Note, Ruling, Scope, SessionId, Standing, Time, Via},
    policy::Mode,
};
use sandwatch_harness::Told;
use sandwatch_linux::{kernel::cgroups, sandbox::random_hex};
use serde_json::Value;

use super::{
    facts::{self, Lookup},
    permits::Slot,
    watch::Edges,
    watched::Watched,
};
use crate::control::{Guest, Reply, Waiting};

const MOST_HELD: usize = 32;
/// Of a call's arguments, as JSON. Nobody can vouch for more.
const MOST_BYTES: usize = 512 << 10;
const MOST_REMEMBERED: usize = 1024;
/// A request goes out without the earlier runs if the history takes longer.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(3);
const PROMPT: &str = "the harness's prompt";

pub struct Question {
    pub call: Call,
    pub ruling: Ruling,
    /// Its arguments, neither cut nor redacted.
    pub whole: Value,
    pub cwd: Option<String>,
    /// The harness is to ask, in place of a hold.
    pub prompts: bool,
    pub slot: Slot,
}

struct Hold {
    id: String,
    question: Question,
    session: SessionId,
    expires: Time,
    stage: Stage,
}

enum Stage {
    Gathering(Lookup),
    Open { so_far: String, earlier: String },
}

#[derive(Default)]
pub struct Holds {
    /// `run` was started on a terminal.
    pub has_terminal: bool,
    waiting: Vec<Hold>,
    /// Processes that wait at their exec for the log to name their call.
    pub stopped: Vec<Stopped>,
    /// What is approved for its session, each with who did it. Oldest first.
    standing: VecDeque<(blake3::Hash, String)>,
    /// The arguments of calls that were approved at their hook, and may yet come through an MCP proxy.
    passing: VecDeque<blake3::Hash>,
}

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.stopped.is_empty()
    }
}

fn hash(mut value: Value) -> blake3::Hash {
    value.sort_all_objects();
    blake3::hash(value.to_string().as_bytes())
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    list.push_front(item);
    list.truncate(MOST_REMEMBERED);
}

impl Question {
    /// Equal for calls that an approval for the session covers.
    fn likeness(&self, session: &SessionId) -> blake3::Hash {
        let mut input = self.whole.clone();
        if let (Intent::Run(_), Some(fields)) = (&self.call.intent, input.as_object_mut()) {
            // The model words it anew each time, and it changes nothing.
            fields.remove("description");
        }
        hash(serde_json::json!([session, self.call.tool, input, self.cwd, self.ruling.egress]))
    }
}

impl Watched {
    pub(super) fn ask(&mut self, edges: &mut Edges, question: Question) {
        let Call { id, session, via, .. } = &question.call;
        let engine = &self.flow.engine;
        let is_allowed = engine.permit_of(id, session, *via).and_then(|it| it.standing)
            == Some(Standing::Allowed);
        let arguments = hash(question.whole.clone());
        if let Some(at) = self.holds.passing.iter().position(|it| *it == arguments)
            && *via == Via::Mcp
            && is_allowed
        {
            self.holds.passing.remove(at);
            return question.slot.tell(Told::Go);
        }
        let Some(session) = engine.open_in(id, session, *via) else {
            return self.refuse(edges, question, "a call with its id has already ended", None);
        };
        let likeness = question.likeness(&session);
        if let Some((_, by)) = self.holds.standing.iter().find(|(it, _)| *it == likeness) {
            let by = by.clone();
            return self.allow(edges, question, by, Scope::Session);
        }
        if self.holds.waiting.len() >= MOST_HELD {
            return self.refuse(edges, question, "too many calls are waiting for approval", None);
        }
        if question.whole.to_string().len() > MOST_BYTES {
            return self.refuse(
                edges,
                question,
                "it needs approval, and is too large to show",
                None,
            );
        }
        let Ok(mut id) = random_hex() else {
            return self.refuse(edges, question, "no request for approval could be made", None);
        };
        id.truncate(8);
        let now = edges.clock.now();
        let expires = now + engine.policy().approvals().timeout;
        let store = edges.out.store.as_ref().map(|store| store.dir().to_owned());
        let lookup = Lookup::start(store, &self.info().id, &question.call, now + LOOKUP_PATIENCE);
        let ruling = question.ruling.clone();
        self.decide(edges, &question.call, ruling, Standing::Held, Note::default());
        let stage = Stage::Gathering(lookup);
        self.holds.waiting.push(Hold { id, question, session, expires, stage });
    }

    fn allow(&mut self, edges: &mut Edges, question: Question, by: String, scope: Scope) {
        let note = Note { by: Some(by), scope: Some(scope), request: None };
        self.release(edges, question, Standing::Allowed, note, Told::Go);
    }

    fn release(
        &mut self,
        edges: &mut Edges,
        it: Question,
        standing: Standing,
        note: Note,
        told: Told,
    ) {
        if it.call.via == Via::Hook && it.call.intent == Intent::Unknown {
            remember(&mut self.holds.passing, hash(it.whole));
        }
        self.decide(edges, &it.call, it.ruling, standing, note);
        it.slot.tell(told);
    }

    fn refuse(&mut self, edges: &mut Edges, question: Question, reason: &str, by: Option<String>) {
        let ruling = Ruling { reason: reason.into(), ..question.ruling };
        self.deny(edges, &question.call, ruling, Note { by, ..Note::default() }, question.slot);
    }

    /// Why it can wait no longer.
    fn lapse(&self, hold: &Hold, now: Time) -> Option<String> {
        let Question { call, slot, .. } = &hold.question;
        let is_open = self.flow.engine.open_in(&call.id, &call.session, call.via).is_some();
        if slot.has_hung_up() || !is_open {
            Some("the harness stopped waiting for approval".into())
        } else if self.is_isolated {
            Some("it needs approval, and the sandbox is isolated".into())
        } else {
            (now >= hold.expires).then(|| "it needs approval, and nobody gave that in time".into())
        }
    }

    /// Puts out the requests whose facts have come, and ends those that have lapsed.
    pub(super) fn tend_holds(&mut self, edges: &mut Edges) {
        let now = edges.clock.now();
        for mut hold in std::mem::take(&mut self.holds.waiting) {
            if let Some(reason) = self.lapse(&hold, now) {
                self.refuse(edges, hold.question, &reason, None);
                continue;
            }
            let earlier = match &hold.stage {
                Stage::Open { .. } => None,
                Stage::Gathering(lookup) => match lookup.found.try_recv() {
                    Err(TryRecvError::Empty) if now < lookup.due => None,
                    found => Some(found.unwrap_or_else(|_| facts::UNREAD.into())),
                },
            };
            let Some(earlier) = earlier else {
                self.holds.waiting.push(hold);
                continue;
            };
            hold.stage = Stage::Open { so_far: self.flow.touched.of(&hold.session), earlier };
            self.put_out(edges, hold);
        }
    }

    fn put_out(&mut self, edges: &mut Edges, hold: Hold) {
        let Some(waiting) = self.shown(&hold) else { return };
        if hold.question.prompts {
            let note = Note { by: Some(PROMPT.into()), ..Note::default() };
            let told =
                Told::Ask(format!("sandwatch asks you about this call.\n{}", waiting.facts()));
            return self.release(edges, hold.question, Standing::Prompted, note, told);
        }
        let Waiting { id, expires, so_far, earlier, .. } = waiting;
        if !self.info().is_hosted {
            facts::tell_stderr(&id, &hold.question.call.tool);
        }
        let (subject, partial) = facts::subject(&hold.question, &self.redactor);
        let request = HoldRequest { id, expires, subject, partial, so_far, earlier };
        let note = Note { request: Some(request), ..Note::default() };
        self.decide(edges, &hold.question.call, hold.question.ruling.clone(), Standing::Held, note);
        self.holds.waiting.push(hold);
    }

    fn shown(&self, hold: &Hold) -> Option<Waiting> {
        let Stage::Open { so_far, earlier } = &hold.stage else { return None };
        let Question { call, ruling, whole, cwd, .. } = &hold.question;
        Some(Waiting {
            id: hold.id.clone(),
            sandbox: self.info().name.to_string(),
            session: hold.session.clone(),
            expires: hold.expires,
            tool: call.tool.clone(),
            input: whole.clone(),
            cwd: cwd.clone(),
            reason: ruling.reason.clone(),
            egress: ruling.egress.clone(),
            so_far: so_far.clone(),
            earlier: earlier.clone(),
        })
    }

    /// With no `guest`, root asks.
    fn may_answer(&self, guest: Option<&Guest>) -> bool {
        let Some(guest) = guest else { return true };
        let pids = || cgroups::processes(&self.cgroup).into_iter();
        guest.is_among(&self.flow.engine.policy().approvals().users)
            && !pids().any(|pid| guest.runs(pid))
    }

    pub(super) fn waiting_for(&self, guest: Option<&Guest>) -> Vec<Waiting> {
        if self.holds.waiting.is_empty() || !self.may_answer(guest) {
            return Vec::new();
        }
        self.holds.waiting.iter().filter_map(|hold| self.shown(hold)).collect()
    }

    pub(super) fn has_hold(&self, id: &str) -> bool {
        self.holds.waiting.iter().any(|hold| hold.id == id)
    }

    pub(super) fn answer_hold(
        &mut self,
        edges: &mut Edges,
        id: &str,
        reply: &Reply,
        by: &str,
        guest: Option<&Guest>,
    ) -> Result<()> {
        ensure!(
            self.may_answer(guest),
            "only root and the [approvals] users of its policy may answer, and never the sandbox's own user"
        );
        self.tend_holds(edges);
        let at = self.holds.waiting.iter().position(|hold| hold.id == id);
        let Hold { question, session, .. } =
            self.holds.waiting.remove(at.context("that call waits no longer")?);
        match reply {
            Reply::Approve(scope) => {
                if *scope == Scope::Session {
                    remember(&mut self.holds.standing, (question.likeness(&session), by.into()));
                }
                self.allow(edges, question, by.into(), *scope);
            }
            Reply::Deny(why) => {
                let why = why.as_ref().map(|why| format!(", saying: {why}")).unwrap_or_default();
                self.refuse(edges, question, &format!("a person refused it{why}"), Some(by.into()));
            }
        }
        Ok(())
    }

    /// A request stays only if the new policy would make the same one.
    pub(super) fn review_holds(&mut self, edges: &mut Edges) {
        self.holds.standing.clear();
        for mut hold in std::mem::take(&mut self.holds.waiting) {
            let (policy, Question { call, ruling, .. }) =
                (self.flow.engine.policy(), &mut hold.question);
            let new = policy.judge(&call.tool, &call.intent, &call.input);
            if policy.mode() == Mode::Enforce
                && (new.action, &new.egress) == (ruling.action, &ruling.egress)
            {
                *ruling = new;
                self.holds.waiting.push(hold);
            } else {
                self.refuse(edges, hold.question, "the policy changed while it waited", None);
            }
        }
    }

    pub(super) fn end_holds(&mut self, edges: &mut Edges, reason: &str) {
        // Nothing more will be read, so each wait is as good as over.
        self.release_stopped(edges, edges.clock.now() + Duration::from_mins(1));
        for hold in std::mem::take(&mut self.holds.waiting) {
            self.refuse(edges, hold.question, reason, None);
        }
    }
}
