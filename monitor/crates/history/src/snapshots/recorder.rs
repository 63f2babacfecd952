//! Takes a run's snapshots on a thread of its own, so that no file of the project holds up the monitor.

use std::{
    collections::VecDeque,
    io::{self, PipeReader, PipeWriter},
    os::fd::AsFd,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender, TryRecvError},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Gid, Uid},
};
use sandwatch_core::{
    model::{Detail, Event, FileAccess, FileOp, Verdict, text},
    snapshot::{Author, Change, Omission, Record, changes, lost_work::LostWork, within},
};

use super::{
    journal::{DELAY, Journal},
    losses::Losses,
    project::{LINKED_WORKTREE, Project},
    retention,
    tracker::Tracker,
};
use crate::{
    describe::some_of,
    store::{calls_of, folder, now},
};

const MAX_WAITING_EVENTS: usize = 65_536;
/// inotify wakes the thread for whatever is urgent, so events can wait this long.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
/// A file tool's events may be held for 2 s, and until they come, its changes look like the user's.
const JUDGING_DELAY: Duration = Duration::from_secs(3);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

pub struct Site {
    pub state_dir: PathBuf,
    /// Whether a person's commands need `--state-dir` to find it.
    pub is_state_dir_chosen: bool,
    /// Whose the history is. The project is read with that user's rights.
    pub owner: Option<(Uid, Gid)>,
    /// A whole path with no link in it.
    pub project: PathBuf,
    pub sandbox_id: String,
}

#[derive(Default)]
pub struct Outcome {
    /// What had not been taken yet.
    pub lost_work: Vec<LostWork>,
    /// The net changes of files that the sandbox made.
    pub changes: Vec<Change>,
    /// Why some of them can't be undone.
    pub gap: Option<String>,
}

#[derive(Default)]
struct Gauges {
    done: AtomicUsize,
    total: AtomicUsize,
    has_dropped_events: AtomicBool,
}

pub struct Recorder {
    /// As events spell it.
    project: String,
    events: SyncSender<Box<Event>>,
    /// Closing it wakes the thread.
    alive: PipeWriter,
    ready: Receiver<Result<Vec<String>>>,
    lost_work: Receiver<LostWork>,
    gauges: Arc<Gauges>,
    thread: JoinHandle<Outcome>,
}

/// The paths in the project that an operation may change. One of a folder above the project changes the project.
fn paths_of(project: &str, file: &FileAccess) -> Vec<String> {
    let is_rename = file.op == FileOp::Rename;
    let named = file.from.iter().filter(|_| is_rename).chain([&file.path]);
    let relative = |path| {
        within(project, path)
            .or(within(path, project).filter(|_| is_rename && !path.is_empty()).map(|_| ""))
    };
    let is_change = file.op != FileOp::Read && file.verdict != Verdict::Denied;
    named.filter(|_| is_change).filter_map(|it| relative(it.as_str())).map(Into::into).collect()
}

impl Recorder {
    /// Begins to save the project. The command must wait for [`Self::wait`].
    pub fn start(site: Site) -> io::Result<Self> {
        let (project, gauges) = (text::path::spell(&site.project), Arc::<Gauges>::default());
        let ((events, inbox), (closed, alive)) =
            (mpsc::sync_channel(MAX_WAITING_EVENTS), io::pipe()?);
        let ((is_ready, ready), (found, lost_work)) = (mpsc::channel(), mpsc::channel());
        let mailbox =
            Mailbox { project: project.clone(), inbox, closed, found, gauges: gauges.clone() };
        let work = move || match Worker::start(&site, mailbox) {
            Ok(worker) => {
                let _ = is_ready.send(Ok(notes(&worker.journal.tracker)));
                worker.run(&site)
            }
            Err(error) => {
                let _ = is_ready.send(Err(error));
                Outcome::default()
            }
        };
        let thread = thread::Builder::new().name("snapshots".into()).spawn(work)?;
        Ok(Self { project, events, alive, ready, lost_work, gauges, thread })
    }

    /// Waits until the first state is saved, and gives a line for each kind of thing that it lacks. Twice a second,
    /// `progress` gets how many entries are done, and of how many.
    pub fn wait(&self, mut progress: impl FnMut(usize, usize)) -> Result<Vec<String>> {
        loop {
            match self.ready.recv_timeout(PROGRESS_INTERVAL) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) => {
                    progress(self.gauges.done.load(Relaxed), self.gauges.total.load(Relaxed));
                }
                Err(RecvTimeoutError::Disconnected) => bail!("their thread has failed"),
            }
        }
    }

    /// Never blocks.
    pub fn note(&self, event: &Event) {
        let matters = match &event.detail {
            Detail::File(file) => {
                file.op != FileOp::Read && !paths_of(&self.project, file).is_empty()
            }
            Detail::Call { .. }
            | Detail::Result { .. }
            | Detail::Loss
            | Detail::BlindSpot { op: Some(_), .. } => true,
            _ => false,
        };
        if matters && self.events.try_send(event.clone().into()).is_err() {
            self.gauges.has_dropped_events.store(true, Relaxed);
        }
    }

    pub fn take_lost_work(&self) -> Vec<LostWork> {
        self.lost_work.try_iter().collect()
    }

    /// For when the sandbox is empty, and all its events have been noted.
    pub fn finish(self) -> Outcome {
        drop((self.events, self.alive));
        let failed =
            |_| Outcome { gap: Some("their thread has failed".into()), ..Outcome::default() };
        let outcome = self.thread.join().unwrap_or_else(failed);
        Outcome { lost_work: self.lost_work.try_iter().collect(), ..outcome }
    }
}

/// What the first state lacks.
fn notes(tracker: &Tracker) -> Vec<String> {
    let left_out = tracker
        .entries()
        .filter_map(|(path, it)| Some((it.omission()?, path.matches('/').count(), path)));
    let partial = tracker
        .coverage
        .partial
        .iter()
        .map(|(path, why)| (*why, path.matches('/').count(), path.as_str()));
    let left_out = left_out
        .chain(partial)
        .filter(|(why, ..)| *why != Omission::Special)
        .sorted()
        .collect_vec();
    let list = |alike: &[(Omission, usize, &str)]| {
        format!("{} ({})", some_of(alike.iter().map(|it| text::printable(it.2, 60)), 3), alike[0].0)
    };
    let lists = left_out.chunk_by(|one, other| one.0 == other.0).map(list).join("; ");
    let left_out = (!lists.is_empty()).then(|| format!("snapshots leave out {lists}"));
    let unwatched = tracker.watches.has_gaps.then(|| {
        "your own edits during this run may count as a call's: raise fs.inotify.max_user_watches and max_user_instances".into()
    });
    let worktree = tracker.project.is_linked_worktree().then(|| LINKED_WORKTREE.into());
    left_out.into_iter().chain(unwatched).chain(worktree).collect()
}

/// The thread's ends of what it shares with the [`Recorder`].
struct Mailbox {
    project: String,
    inbox: Receiver<Box<Event>>,
    closed: PipeReader,
    found: Sender<LostWork>,
    gauges: Arc<Gauges>,
}

struct Worker {
    journal: Journal,
    losses: Losses,
    /// The calls that have ended, each with when it is to be judged.
    ended: VecDeque<(Instant, Author)>,
    mailbox: Mailbox,
}

impl Worker {
    fn start(site: &Site, mailbox: Mailbox) -> Result<Self> {
        folder::act_as(site.owner)?;
        let progress = |done, total| {
            mailbox.gauges.done.store(done, Relaxed);
            mailbox.gauges.total.store(total, Relaxed);
        };
        let tracker = Tracker::start(Project(site.project.clone()), &site.state_dir, progress)?;
        let losses = Losses::new(
            &tracker,
            site.is_state_dir_chosen.then(|| text::path::spell(&site.state_dir)),
        );
        Ok(Self {
            journal: Journal::new(tracker, &site.sandbox_id)?,
            losses,
            ended: VecDeque::new(),
            mailbox,
        })
    }

    fn run(mut self, site: &Site) -> Outcome {
        let stopped =
            self.follow().err().map(|it| format!("snapshots stopped at {}: {it:#}", now()));
        let Self { mut journal, .. } = self;
        let overflowed = journal
            .tracker
            .has_overflowed
            .then(|| "some changes were past the limits of snapshots, or the disk was full".into());
        let gap = stopped.or(overflowed);
        let closed = journal.close(gap.as_deref());
        let Journal { tracker, timeline, .. } = journal;
        let tidied = closed.and_then(|()| {
            retention::apply(tracker.vault, &site.state_dir).context("can't remove old snapshots")
        });
        let changes =
            changes(&[timeline], |_| true).into_iter().filter(Change::is_of_file).collect();
        Outcome {
            changes,
            gap: gap.or(tidied.err().map(|it| format!("{it:#}"))),
            lost_work: Vec::new(),
        }
    }

    fn follow(&mut self) -> Result<()> {
        loop {
            for _ in 0..MAX_WAITING_EVENTS {
                match self.mailbox.inbox.try_recv() {
                    Ok(event) => self.take(&event)?,
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => {
                        self.note_drops()?;
                        self.journal.finish()?;
                        return self.losses.unjudged().iter().try_for_each(|it| self.judge(it));
                    }
                }
            }
            self.note_drops()?;
            self.journal.work()?;
            while let Some((_, author)) = self.ended.pop_front_if(|(due, _)| *due <= Instant::now())
            {
                self.judge(&author)?;
            }
            // While checks wait, inotify is left to gather its events.
            let is_waiting = self.journal.is_waiting();
            let inotify = self
                .journal
                .tracker
                .watches
                .inotify
                .iter()
                .filter(|_| !is_waiting)
                .map(AsFd::as_fd);
            let mut watched = inotify
                .chain([self.mailbox.closed.as_fd()])
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))
                .collect_vec();
            let _ = poll(
                &mut watched,
                Some(&Timespec::try_from(if is_waiting { DELAY } else { IDLE_INTERVAL })?),
            );
        }
    }

    fn note_drops(&mut self) -> Result<()> {
        if self.mailbox.gauges.has_dropped_events.swap(false, Relaxed) {
            self.journal.add(Record::Loss { time: now() })
        } else {
            Ok(())
        }
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let author = |call| Author { session: event.session.clone(), call };
        let mut authors = calls_of(event.call.as_ref(), &event.candidates)
            .map(|it| author(Some(it.clone())))
            .collect_vec();
        if authors.is_empty() {
            authors.push(author(None));
        }
        match &event.detail {
            Detail::File(file) => {
                let mut paths = paths_of(&self.mailbox.project, file);
                paths.retain(|it| self.journal.tracker.follows(it));
                self.losses.note(&authors[0], &paths, event);
                let (time, is_rename) = (event.time, file.op == FileOp::Rename);
                paths.into_iter().try_for_each(|path| {
                    self.journal.add(Record::Touch {
                        time,
                        path,
                        authors: authors.clone(),
                        is_rename,
                    })
                })
            }
            Detail::Call { .. } => {
                self.losses.refresh();
                Ok(())
            }
            Detail::Result { .. } => {
                self.ended.push_back((Instant::now() + JUDGING_DELAY, authors.swap_remove(0)));
                self.journal.catch_up()
            }

            _ => self.journal.add(Record::Loss { time: event.time }),
        }
    }

    fn judge(&mut self, author: &Author) -> Result<()> {
        if let Some(lost) = self.losses.judge(author, &self.journal)? {
            // The monitor reads these until this thread has ended.
            let _ = self.mailbox.found.send(lost);
        }
        Ok(())
    }
}
