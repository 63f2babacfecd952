//! `sandwatch top`: the running sandboxes, their calls and alerts as they happen, and the calls that wait for a person.

mod feed;
mod screen;
mod view;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use feed::Feed;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyCode, KeyModifiers},
};
use sandwatch_linux::sandbox::{privileges, sudo};
use screen::Screen;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// Only the sandboxes whose history is kept here [default: every sandbox on this node]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    ensure!(
        io::stdout().is_terminal(),
        "`top` needs a terminal: in a script, use `sandbox list` and `alerts --follow`"
    );
    if !privileges::is_root() {
        return Err(sudo::run_again());
    }
    let resolve = |dir: &PathBuf| {
        dir.canonicalize().with_context(|| format!("--state-dir {}", dir.display()))
    };
    let feed = Feed::start(args.state_dir.as_ref().map(resolve).transpose()?)?;
    let shown = ratatui::try_init().map_err(Into::into).and_then(|mut it| show(&mut it, &feed));
    ratatui::restore();
    shown.map(|()| ExitCode::SUCCESS)
}

fn show(terminal: &mut DefaultTerminal, feed: &Feed) -> Result<()> {
    let (mut screen, mut is_stale) = (Screen::default(), true);
    loop {
        for news in feed.news() {
            screen.update(news);
            is_stale = true;
        }
        if std::mem::take(&mut is_stale) {
            feed.follow(screen.sandbox().map(|it| it.listed.sandbox.id.clone()));
            terminal.draw(|frame| view::draw(frame, &mut screen))?;
        }
        if !event::poll(POLL_INTERVAL)? {
            continue;
        }
        is_stale = true;
        let Event::Key(key) = event::read()? else { continue };
        if key.code == KeyCode::Char('q')
            || (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL)
        {
            return Ok(());
        }
        screen.press(key.code).into_iter().for_each(|it| feed.send(it));
    }
}
