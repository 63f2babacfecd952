//! `sandwatch show`: a session, a call or an alert, or whatever touched a file or a host.

use std::{
    collections::{HashMap, HashSet},
    process::ExitCode,
};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use sandwatch_core::model::{Alert, CallId, Detail, Event, SandboxInfo};
use sandwatch_history::{
    describe::{self, counted, moment},
    store::{Archive, Filter, Session, StoredAlert, calls_of},
    target::{self, Target, keep, keep_latest},
};
use sandwatch_tools::console::Printer;

use super::{
    complain,
    history::{Options, tree::Tree},
};

#[derive(clap::Args)]
pub struct Args {
    /// A session, call, alert or sandbox, or the start of its id [default: the latest session, or all that the filters match]
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Also list what wrappers and the harness itself did, git's objects and caches
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    options: Options,
}

pub fn main(Args { id, all, options }: &Args) -> Result<ExitCode> {
    options.read(|archive, mut filter, printer| {
        let mut sessions = options.sessions(archive)?;
        let is_search = filter.has_subject()
            || filter.concerns_alerts()
            || filter.since.or(filter.until).is_some();
        let mut alert = None;
        match id.as_deref().map(|id| target::find(archive, &sessions, id)).transpose()? {
            None if is_search => {}
            None => keep_latest(&mut sessions),
            Some(target @ Target::Session(_)) => keep(&mut sessions, |it| target.names(it)),
            Some(Target::Call(id)) => filter.call = Some(id),
            Some(Target::Alert(stored)) => {
                let StoredAlert { sandbox, alert: found, .. } = *stored;
                sessions.retain(|it| it.sandbox.id == sandbox.id && it.id == found.session);
                filter.call = found.call.as_ref().map(|call| call.id.clone());
                if options.json {
                    printer.json(&found)?;
                } else {
                    print_alert(&found, printer)?;
                }
                alert = Some(found);
            }
            Some(sandboxes) => sessions.retain(|it| sandboxes.names(it)),
        }
        let has_printed = alert.is_some();
        let mut view =
            View { archive, filter, alert, json: options.json, all: *all, printer, has_printed };
        for session in &sessions {
            view.session(session)?;
        }
        if !view.has_printed && !options.json {
            complain("nothing in the history matches");
        }
        Ok(())
    })
}

fn print_alert(alert: &Alert, printer: &mut Printer) -> Result<()> {
    let Alert { id, severity, rule, .. } = alert;
    printer.line(&format!("alert {id}: {severity} {rule}"))?;
    printer.line(&format!("  {}", alert.summary))?;
    let blocked = if alert.blocked { "blocked" } else { "not blocked" };
    let times = counted(alert.count, "time");
    printer.line(&format!("  {blocked}; {times}, first at {}", moment(alert.time)))?;
    for event in &alert.evidence {
        let pid = event.pid.map(|pid| format!("process {pid} ")).unwrap_or_default();
        let exe = event.exe.as_ref().map(|exe| format!("{exe}: ")).unwrap_or_default();
        let what = describe::event(event, 4000);
        printer.line(&format!("  {} {pid}{exe}{what}", moment(event.time)))?;
    }
    Ok(())
}

fn heading(session: &Session) -> String {
    let SandboxInfo { id, name, node, workload, .. } = &*session.sandbox;
    let image = workload.image.as_ref().map(|it| format!(", image {it}")).unwrap_or_default();
    let place = format!("sandbox {name} ({id}{image}) on {node}");
    match &session.id {
        Some(session) => format!("session {session} in {place}"),
        None => format!("{place}, outside any session"),
    }
}

struct View<'a> {
    archive: &'a Archive,
    filter: Filter,
    /// The alert that was asked for.
    alert: Option<Alert>,
    json: bool,
    all: bool,
    printer: &'a mut Printer,
    has_printed: bool,
}

impl View<'_> {
    fn session(&mut self, session: &Session) -> Result<()> {
        let (archive, filter) = (self.archive, &self.filter);
        let mut alerts = match &self.alert {
            Some(alert) => vec![alert.clone()],
            None => archive.alerts(session)?,
        };
        alerts.retain(|alert| filter.admits_alert(alert));
        let follows_alerts = self.alert.is_some() || filter.concerns_alerts();
        if follows_alerts && alerts.is_empty() {
            return Ok(());
        }
        let calls: HashSet<_> =
            alerts.iter().flat_map(|it| calls_of(it.call.as_ref(), &it.candidates)).collect();
        let evidence = || alerts.iter().flat_map(|alert| &alert.evidence);
        let processes: HashSet<_> = evidence().filter_map(|event| event.process).collect();
        let ids: HashSet<_> = evidence().map(|event| &event.id).collect();
        let is_involved = |event: &Event| {
            calls_of(event.call.as_ref(), &event.candidates).any(|id| calls.contains(id))
                || event.process.is_some_and(|process| processes.contains(&process))
                || ids.contains(&event.id)
        };

        let is_overview = !filter.has_subject() && (filter.call.is_none() || self.alert.is_some());
        let mut tree = Tree::new(is_overview, is_overview && !self.all && !follows_alerts);
        let mut show = |event: &Event| {
            if self.json {
                self.printer.json(event)
            } else {
                tree.event(event);
                Ok(())
            }
        };
        // A search finds effects, and the answer is the call behind them.
        let mut asked = None;
        for event in archive.events(session, filter)? {
            let event = event?;
            if follows_alerts && !is_involved(&event) {
                continue;
            }
            for id in calls_of(event.call.as_ref(), &event.candidates) {
                if filter.has_subject() && asked.is_none() {
                    asked = Some(call_records(archive, session)?);
                }
                asked.as_mut().and_then(|it| it.remove(id)).iter().try_for_each(&mut show)?;
            }
            show(&event)?;
        }
        for alert in alerts.iter().filter(|_| self.alert.is_none()) {
            if self.json {
                self.printer.json(alert)?;
            } else {
                tree.alert(alert);
            }
        }
        let is_whole = is_overview && !follows_alerts && filter.since.or(filter.until).is_none();
        // Every sandbox has a part outside any session, which is worth a heading only if it held events.
        let is_always_shown = is_whole && (session.id.is_some() || session.removed > 0);
        if self.json || (tree.is_empty() && !is_always_shown) {
            return Ok(());
        }
        self.print(session, &tree)
    }

    fn print(&mut self, session: &Session, tree: &Tree) -> Result<()> {
        if std::mem::replace(&mut self.has_printed, true) {
            self.printer.line("")?;
        }
        self.printer.line(&heading(session))?;
        tree.print(self.printer)?;
        if session.removed > 0 {
            let removed = counted(session.removed, "event");
            self.printer.line(&format!("Retention has removed {removed}."))?;
        }
        Ok(())
    }
}

fn call_records(archive: &Archive, session: &Session) -> Result<HashMap<CallId, Event>> {
    let mut records = HashMap::new();
    for event in archive.events(session, &Filter { only_calls: true, ..Filter::default() })? {
        let event = event?;
        if let (Detail::Call { .. }, Some(call)) = (&event.detail, &event.call) {
            records.entry(call.id.clone()).or_insert(event);
        }
    }
    Ok(records)
}

#[cfg(test)]
mod tests {
    use sandwatch_core::model::{Output, Time};
    use sandwatch_history::store::Store;

    use super::*;

    #[test]
    fn what_is_outside_any_session_has_a_heading_only_if_there_is_some() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::join(dir.path(), None).unwrap();
        let sandbox = SandboxInfo { id: "ab".into(), ..SandboxInfo::default() };
        let is_shown = || {
            store.finish().unwrap();
            let (archive, printer) = (&Archive::open(dir.path()).unwrap(), &mut Printer::default());
            let filter = Filter::default();
            let mut view = View {
                archive,
                filter,
                alert: None,
                json: false,
                all: false,
                printer,
                has_printed: false,
            };
            let [outside] = archive.sessions().unwrap().try_into().unwrap();
            view.session(&outside).unwrap();
            view.has_printed
        };
        store.write(&sandbox, Output::Began(Time(1)));
        assert!(!is_shown());
        let (name, workload) = (sandbox.name.clone(), sandbox.workload.clone());
        store.write(
            &sandbox,
            Output::Event(Event::new("ab-1".into(), Time(2), name, workload, Detail::Loss)),
        );
        assert!(is_shown());
    }
}
