//! Draws the screen. All of a sandbox's text goes through [`shown`].

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Color, Style, Stylize},
    text::Line,
    widgets::{Block, Paragraph, Row, Table, TableState, Wrap},
};
use sandwatch_core::model::{Alert, Severity, Status, Time, text::printable};
use sandwatch_history::{
    describe::{self, asked},
    store::now,
};

use super::{
    feed::{Call, Sandbox, Waiting},
    screen::{Dialog, Pane, Screen},
};

const MAX_SANDBOX_ROWS: usize = 6;
const MAX_WAITING_ROWS: usize = 4;

fn shown(text: &str) -> String {
    printable(text, 500)
}

/// From one time to a later one, such as `5s` or `3m`.
fn span(from: Time, to: Time) -> String {
    match to.since(from).as_secs() {
        seconds @ 0..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}

fn sandbox_row(Sandbox { listed, .. }: &Sandbox) -> Row<'static> {
    let (status, sandbox) = (&listed.status, &listed.sandbox);
    let all = [
        (status.frozen, "frozen"),
        (status.isolated, "isolated"),
        (status.unprotected.is_some(), "unprotected"),
    ];
    let stop = all.into_iter().find(|(is, _)| *is).map(|(_, it)| it);
    let place = sandbox.folders.as_ref().map(|it| &it.work).or(sandbox.workload.image.as_ref());
    let cells = [
        shown(&sandbox.name),
        shown(&status.mode),
        stop.unwrap_or("running").into(),
        status.processes.to_string(),
        shown(place.map_or("", |it| it)),
    ];
    Row::new(cells).fg(if stop.is_some() { Color::Yellow } else { Color::Reset })
}

fn call_row(call: &Call) -> Row<'static> {
    let (status, colour) = match call.status {
        None => ("running", Color::Cyan),
        Some(Status::Ok) => ("ok", Color::Reset),
        Some(Status::Error) => ("failed", Color::Yellow),
        Some(Status::Denied) => ("denied", Color::Red),
    };
    Row::new([span(call.time, now()), status.into(), shown(&call.tool), shown(&call.asked)])
        .fg(colour)
}

fn alert_row(alert: &Alert) -> Row<'static> {
    let colour = match alert.severity {
        Severity::Info => Color::Reset,
        Severity::Warning => Color::Yellow,
        Severity::Critical => Color::Red,
    };
    // The summary leads with who, and a narrow row has room only for what.
    let what = alert
        .evidence
        .last()
        .filter(|_| alert.blocked)
        .map_or_else(|| alert.summary.clone(), |it| describe::event(it, 200));
    Row::new([
        span(alert.time, now()),
        alert.severity.to_string(),
        alert.rule.to_string(),
        shown(&what),
    ])
    .fg(colour)
}

fn waiting_row(Waiting { call, .. }: &Waiting) -> Row<'static> {
    Row::new([
        span(now(), call.expires),
        shown(&call.sandbox),
        shown(&call.tool),
        shown(&asked(&call.input)),
    ])
    .magenta()
}

/// Each column has a heading and a width, and the last takes what is left.
fn table<'a>(
    title: String,
    columns: &[(&'a str, u16)],
    rows: impl Iterator<Item = Row<'a>>,
    has_focus: bool,
) -> Table<'a> {
    let widths =
        columns.iter().map(|(_, width)| if *width == 0 { Fill(1) } else { Length(*width) });
    let block = Block::bordered().title(title).border_style(if has_focus {
        Style::new().bold()
    } else {
        Style::new().dim()
    });
    let chosen = if has_focus { Style::new().reversed() } else { Style::new() };
    Table::new(rows, widths)
        .header(Row::new(columns.iter().map(|(it, _)| *it)).bold())
        .block(block)
        .row_highlight_style(chosen)
}

pub fn draw(frame: &mut Frame, screen: &mut Screen) {
    let [body, keys] = Layout::vertical([Fill(1), Length(1)]).areas(frame.area());
    let help = match &screen.dialog {
        None => {
            panes(frame, body, screen);
            "↑↓ choose  Tab pane  w waiting call  a alert  f freeze  r resume  q quit"
        }
        Some(dialog) => {
            let is_request = matches!(dialog, Dialog::Request(_));
            self::dialog(frame, body, screen);
            match (screen.is_read, is_request) {
                (false, _) => "↓ PgDn read to the end before you agree  Esc back",
                (true, true) => "y approve once  s approve for the session  n deny  Esc back",
                (true, false) => "y allow this until the sandbox ends  Esc back",
            }
        }
    };
    let notice = screen
        .outcome
        .as_ref()
        .or(screen.state.problem.as_ref())
        .filter(|_| screen.dialog.is_none());
    frame.render_widget(
        notice.map_or(Line::from(help).dim(), |it| Line::from(shown(it)).bold()),
        keys,
    );
}

fn panes(frame: &mut Frame, area: Rect, screen: &Screen) {
    let (state, focus) = (&screen.state, |pane| screen.pane == pane);
    let Some(sandbox) = screen.sandbox() else {
        return frame.render_widget(
            Paragraph::new("No sandbox is running. Start one with `sandwatch run`.")
                .block(Block::bordered().title(" Sandboxes ")),
            area,
        );
    };
    // The borders and the headings take three lines.
    let height = |rows: usize| {
        Length(if rows == 0 { 0 } else { u16::try_from(rows + 3).unwrap_or(u16::MAX) })
    };
    let heights = [
        height(state.sandboxes.len().min(MAX_SANDBOX_ROWS)),
        Fill(1),
        Fill(1),
        height(state.waiting.len().min(MAX_WAITING_ROWS)),
    ];
    let areas: [Rect; 4] = Layout::vertical(heights).areas(area);
    let (name, calls) = (shown(&sandbox.listed.sandbox.name), screen.calls());
    let name_width = u16::try_from(
        state
            .sandboxes
            .iter()
            .map(|it| it.listed.sandbox.name.len())
            .max()
            .unwrap_or(0)
            .clamp(7, 40),
    )
    .unwrap_or(0);
    let columns = [
        ("SANDBOX", name_width),
        ("MODE", 8),
        ("STATE", 11),
        ("PROCESSES", 10),
        ("PROJECT OR IMAGE", 0),
    ];
    let sandboxes = table(
        format!(" Sandboxes: {} ", state.sandboxes.len()),
        &columns,
        state.sandboxes.iter().map(sandbox_row),
        focus(Pane::Sandboxes),
    );
    let columns = [("AGE", 4), ("STATUS", 8), ("TOOL", 12), ("ASKED", 0)];
    let called = table(format!(" Calls in {name} "), &columns, calls.iter().map(call_row), false);
    let columns = [("AGE", 4), ("SEVERITY", 8), ("RULE", 19), ("WHAT", 0)];
    let alerts = table(
        format!(" Denials and alerts: {} ", screen.alerts().len()),
        &columns,
        screen.alerts().iter().map(alert_row),
        focus(Pane::Alerts),
    );
    let columns = [("LEFT", 4), ("SANDBOX", name_width), ("TOOL", 12), ("ASKED", 0)];
    let waiting = table(
        format!(" Waiting for you: {} ", state.waiting.len()),
        &columns,
        state.waiting.iter().map(waiting_row),
        focus(Pane::Waiting),
    );
    let positions = [
        screen.position(Pane::Sandboxes),
        calls.len().checked_sub(1),
        screen.position(Pane::Alerts),
        screen.position(Pane::Waiting),
    ];
    for ((table, area), position) in
        [sandboxes, called, alerts, waiting].into_iter().zip(areas).zip(positions)
    {
        frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(position));
    }
}

fn dialog(frame: &mut Frame, area: Rect, screen: &mut Screen) {
    let (title, lines): (_, Vec<_>) = match &screen.dialog {
        Some(Dialog::Request(it)) => (
            format!(" {} waits in {} ", it.call.id, it.call.sandbox),
            it.call.facts().lines().map(String::from).collect(),
        ),
        Some(Dialog::Alert(alert)) => {
            let evidence =
                alert.evidence.iter().map(|it| format!("  {}", describe::event(it, 4000)));
            (
                format!(" {} {} ", alert.severity, alert.rule),
                [alert.summary.clone(), String::new()].into_iter().chain(evidence).collect(),
            )
        }
        None => return,
    };
    let block = Block::bordered().title(shown(&title));
    let text = Paragraph::new(
        lines.iter().map(|it| Line::from(printable(it, usize::MAX))).collect::<Vec<_>>(),
    )
    .wrap(Wrap { trim: false });
    let inner = block.inner(area);
    let hidden = text.line_count(inner.width).saturating_sub(inner.height.into());
    screen.scroll = screen.scroll.min(u16::try_from(hidden).unwrap_or(u16::MAX / 2));
    screen.is_read |= usize::from(screen.scroll) == hidden;
    frame.render_widget(text.block(block).scroll((screen.scroll, 0)), area);
}
