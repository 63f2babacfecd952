//! Long-lived processes that work for one call after another: MCP servers and declared executors.
//!
//! A server's own events are matched one by one. Each of its children starts a lineage, which keeps the call that
//! was being served at its fork.

use serde::{Deserialize, Serialize};

use super::{
    Engine, WAIT, argument_match,
    calls::{Among, CallCell, Calls, Known},
    command,
    lineage::{Attribution, Birth, Lineage},
    matching::{self, found, keep},
    pending_events::Held,
    probes,
    tree::Stage,
};
use crate::model::{Detail, Exec, Intent, Method, Origin, ProcessId, Time};

const AT_REST: Attribution = Attribution::Housekeeping(Origin::Server);

#[derive(Clone, Serialize, Deserialize)]
pub struct Serving {
    /// The root of the lineage that the harness or the runtime started.
    server: ProcessId,
    kind: Kind,
    /// When a server forked this lineage's root, if one did.
    forked: Option<Time>,
    cwd: String,
    root_has_exited: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Kind {
    /// An MCP server behind this proxy.
    Proxied(ProcessId),
    /// An MCP server whose calls are known only from the harness.
    Bare,
    /// A `sh -c` that is about to run an executor.
    Launching,
    /// An executor since this time.
    Executor(Time),
}

impl Serving {
    fn new(server: ProcessId, kind: Kind) -> Self {
        Self { server, kind, forked: None, cwd: String::new(), root_has_exited: false }
    }

    /// How the lineage serves calls, if it does, or will unless it turns out to be a call's own command.
    fn of(lineage: &Lineage) -> Option<Self> {
        match (&lineage.attribution, &lineage.serving) {
            (Some(Attribution::Housekeeping(Origin::Server)), None) => {
                Some(Self::new(lineage.root, Kind::Bare))
            }
            (Some(Attribution::Housekeeping(Origin::Server)), serving) => serving.clone(),
            (None, serving) => serving.clone().filter(|it| it.forked.is_none()),
            _ => None,
        }
    }

    /// For the lineage that a child of `above` starts, if `above` is a server.
    pub fn of_child(above: &Lineage, time: Time) -> Option<Self> {
        let serving = Self::of(above).filter(|it| it.kind != Kind::Launching)?;
        Some(Self { forked: Some(time), ..Self::new(serving.server, serving.kind) })
    }

    pub fn is_child(&self) -> bool {
        self.forked.is_some()
    }

    pub fn is_executors_child(&self) -> bool {
        self.is_child() && matches!(self.kind, Kind::Executor(_))
    }

    /// An MCP server may start a helper for one call and keep it for the next. What a child leaves behind is none.
    pub fn is_kept_helper(&self) -> bool {
        matches!(self.kind, Kind::Proxied(_) | Kind::Bare) && !self.root_has_exited
    }

    fn takes(&self, call: &Known) -> bool {
        match self.kind {
            Kind::Proxied(_) => call.server == Some(self.server),
            Kind::Bare => call.server.is_none() && call.tool.starts_with("mcp_"),
            Kind::Launching => false,
            Kind::Executor(_) => {
                matches!(call.intent, Intent::Run(_))
                    && call.server.map_or(!call.claimed, |server| server == self.server)
            }
        }
    }

    /// The calls that it may be working for. None while a record that is yet to come could change that.
    fn in_flight(
        &self,
        lineage: &Lineage,
        calls: &Calls,
        time: Time,
        is_due: bool,
    ) -> Option<Vec<CallCell>> {
        // An executor's commands may be long. But a lost result must not claim what every bare server does after it.
        let open = calls.of(lineage, Among::at(time), |call| match self.kind {
            _ if !self.takes(call) => false,
            Kind::Bare => call.is_in_window_at(time),
            _ => call.is_open_at(time),
        });
        // A call that looks open may have ended, with the next one's record still to come.
        let is_sure = matches!(open.as_slice(), [call] if call.borrow().ended.is_some());
        (is_sure || is_due || matches!(self.kind, Kind::Proxied(_))).then_some(open)
    }

    /// The only call in flight, or else those that `narrow` picks by their arguments, or else all as candidates.
    fn choose(
        &self,
        calls: Vec<CallCell>,
        narrow: impl FnOnce(&[CallCell]) -> Option<Attribution>,
    ) -> Option<Attribution> {
        if calls.len() == 1 && matches!(self.kind, Kind::Proxied(_)) {
            return found(calls, Method::Id);
        }
        if calls.len() == 1 && self.kind == Kind::Bare {
            return found(calls, Method::Window);
        }
        narrow(&calls).or_else(|| found(calls, Method::Window))
    }
}

impl Engine {
    /// Notes what an event says of a lineage that serves calls, or of one that is about to.
    pub(super) fn note_serving(&mut self, id: ProcessId, time: Time, detail: &Detail) {
        if !matches!(detail, Detail::Exec(_) | Detail::Exit(_)) {
            return;
        }
        let is_runtime = self.tree.process(id).is_some_and(|it| it.stage == Stage::Entering);
        let Some(lineage) = self.tree.lineage_of_mut(id) else { return };
        let is_root = lineage.root == id;
        match (&mut lineage.serving, detail) {
            (Some(serving), Detail::Exit(_)) => serving.root_has_exited |= is_root,
            (Some(serving), Detail::Exec(_)) if serving.kind == Kind::Launching => {
                serving.kind = Kind::Executor(time);
            }
            (Some(serving), Detail::Exec(exec)) if is_root => serving.cwd.clone_from(&exec.cwd),
            (None, Detail::Exec(Exec { argv, .. }))
                if is_root
                    && !is_runtime
                    && lineage.attribution.is_none()
                    && lineage.argvs.len() == 1
                    && !lineage.is_wrapped
                    && probes::is_probe(&self.sandbox.executors, argv) =>
            {
                let is_plain =
                    |script: &str| !script.contains(['&', ';', '|', '$', '`', '(', '\n']);
                let launches = matches!(&argv[..], [_, flag, it] if flag == "-c" && is_plain(it))
                    && lineage.command.is_some();
                let kind = if launches { Kind::Launching } else { Kind::Executor(time) };
                lineage.serving = Some(Serving::new(id, kind));
            }
            _ => {}
        }
    }

    /// `proxy`, in or below the lineage of `root`, has been believed.
    pub(super) fn note_proxy(&mut self, root: ProcessId, proxy: ProcessId) {
        let kind = Kind::Proxied(proxy);
        let Some(lineage) = self.tree.lineage_of_mut(root) else { return };
        if lineage.serving.replace(Serving::new(root, kind)).is_some_and(|it| it.kind == kind) {
            return;
        }
        let all = self.tree.lineages_mut().filter_map(|lineage| lineage.serving.as_mut());
        all.filter(|serving| serving.server == root).for_each(|serving| serving.kind = kind);
    }

    /// The attribution of any lineage. None while it must wait.
    pub(super) fn attribution_of_lineage(
        &self,
        lineage: &Lineage,
        is_due: bool,
    ) -> Option<Attribution> {
        let Some(serving) = &lineage.serving else {
            return matching::decide(lineage, &self.calls, is_due);
        };
        let Some(forked) = serving.forked else {
            // A tool may run the very command of an executor, and is then only that call's process.
            return Some(match matching::decide(lineage, &self.calls, is_due)? {
                asked @ Attribution::Call { method: Method::Id | Method::Command, .. } => asked,
                _ => AT_REST,
            });
        };
        if self.tree.lineage(serving.server).is_some_and(|server| server.attribution.is_none()) {
            return None;
        }
        let calls = serving.in_flight(lineage, &self.calls, forked, is_due)?;
        let is_executor = matches!(serving.kind, Kind::Executor(_));
        if !is_due && lineage.label.is_none() && (calls.len() > 1 || is_executor) {
            return None;
        }
        let attribution =
            serving.choose(calls, |calls| argument_match::of_child(calls, lineage, &serving.cwd));
        if !is_executor {
            return attribution.or(Some(AT_REST));
        }
        let attribution = attribution.or_else(|| {
            // Logged after the fact, with the time of the logging.
            let is_late = |call: &Known| call.asked > forked && call.begun_by(forked + WAIT);
            let late = self.calls.of(lineage, Among::During(forked, forked + WAIT), is_late);
            let is_its = |call: &Known| serving.takes(call) && command::is_same(lineage, call);
            found(keep(&late, is_its), Method::Command)
        });
        // From here on, no other executor is taken to be serving it.
        if let Some(Attribution::Call { calls, method: Method::Command }) = &attribution
            && let [call] = calls.as_slice()
        {
            call.borrow_mut().server = Some(serving.server);
        }
        let was_missed = matches!(lineage.birth, Birth::Adopted | Birth::Obscured);
        attribution.or(Some(if was_missed {
            Attribution::Unknown
        } else {
            Attribution::Unexplained
        }))
    }

    /// The attribution of one event of a server's own process. None while it must wait.
    pub(super) fn attribution_of_served(
        &mut self,
        event: &Held,
        is_due: bool,
    ) -> Option<Attribution> {
        let lineage = self.tree.lineage_of(event.process)?;
        let serving = Serving::of(lineage)?;
        let is_own_business = match serving.kind {
            Kind::Proxied(proxy) => event.process == proxy,
            Kind::Bare => event.time <= lineage.began,
            Kind::Launching => true,
            Kind::Executor(since) => event.time <= since,
        };
        if is_own_business || matches!(event.detail, Detail::Exit(_)) {
            return Some(AT_REST);
        }
        let calls = serving.in_flight(lineage, &self.calls, event.time, is_due)?;
        let attribution = serving.choose(calls, |calls| match &event.detail {
            Detail::File(file) => argument_match::of_file(calls, file),
            _ => None,
        });
        // A command that replaces the executor must not inherit its standing.
        if let (Some(attribution), Kind::Executor(_), Detail::Exec(exec)) =
            (&attribution, serving.kind, &event.detail)
            && !probes::is_probe(&self.sandbox.executors, &exec.argv)
        {
            self.tree.settle(lineage.root, attribution.clone());
        }
        attribution.or(Some(AT_REST))
    }
}
