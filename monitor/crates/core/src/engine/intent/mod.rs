//! Whether the person who reads a call would expect each of its effects: named, ordinary or hidden.

mod agents;
mod mentions;
mod places;
mod provenance;

use std::{rc::Rc, sync::Arc};

pub use agents::{AgentFile, file_at};
use mentions::Mention;
pub use mentions::Mentions;
pub use places::{Places, Zone};
pub use provenance::{Provenance, shadows_module};

use super::{
    calls::CallCell,
    in_process::HarnessFiles,
    lineage::{Attribution, Lineage},
};
use crate::{
    model::{
        Detail, EffectIntent, Event, FileAccess, FileOp, Intent, Method, Origin, Proto, Rule,
        program::{Ancestry, Program},
        text::file_name,
    },
    policy::{
        Policy,
        detect::{BUILT_IN, Detection, Spellings, Subject},
    },
};

/// What surrounds an event of a tool's.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub calls: &'a [CallCell],
    pub lineage: &'a Lineage,
    pub ancestry: &'a Ancestry,
    pub places: &'a Places,
    pub files: &'a HarnessFiles,
    pub policy: &'a Policy,
}

/// What an effect is, for the rules.
#[expect(clippy::struct_excessive_bools, reason = "independent facts, each for one rule")]
pub struct Judged<'a> {
    pub intent: EffectIntent,
    /// It is ordinary, or would be if the call did not name a folder above it.
    pub is_routine: bool,
    /// For a file: the path that decided the intent, and where that is.
    pub place: Option<(Zone, Spellings)>,
    /// The built-in list that it is on.
    pub listed: Option<&'static Detection>,
    pub agent_file: Option<AgentFile>,
    pub is_agent: bool,
    pub is_fileless: bool,
    /// An interactive shell has opened its own history.
    pub is_own_history: bool,
    /// The policy's `[[detect]]` rules that it matches.
    pub detected: Vec<&'a Detection>,
}

impl<'a> Context<'a> {
    /// Whether the process is the harness itself, at work for a file tool.
    pub fn is_harness(&self) -> bool {
        matches!(self.lineage.attribution, Some(Attribution::Harness))
    }

    /// The execs from the call's command down to the event's process.
    pub fn programs(&self) -> &'a [Arc<Program>] {
        if self.is_harness() { &[] } else { self.ancestry.since(self.lineage.forked) }
    }

    /// Asks something of each call that the event may belong to, or once with no mention if there is none.
    fn each_call<T>(&self, ask: impl Fn(&Provenance) -> T) -> impl Iterator<Item = T> {
        let Self { calls, lineage, places, ancestry, .. } = *self;
        let of_call = move |call: &CallCell| {
            let call = call.borrow();
            call.mentions.get_or_init(|| Mentions::of(&call, &lineage.cwd, places).into()).clone()
        };
        let (programs, is_whole) = (self.programs(), ancestry.is_whole());
        let all = calls.iter().map(of_call).chain(calls.is_empty().then(Rc::default));
        all.map(move |mentions| {
            ask(&Provenance { programs, is_whole, mentions: &mentions, places })
        })
    }

    /// The script or package behind the event's process, for a sentence.
    pub fn script(&self) -> Option<String> {
        self.script_behind(self.programs())
    }

    fn script_behind(&self, programs: &[Arc<Program>]) -> Option<String> {
        self.each_call(|it| Provenance { programs, ..*it }.script()).next().flatten()
    }

    /// The same for the process that made the latest exec.
    pub fn starter(&self) -> Option<String> {
        let above = self.programs().split_last().map_or(&[][..], |(_, above)| above);
        let is_recipe = above.last().is_some_and(|it| it.binary() == "make");
        self.script_behind(above).or_else(|| is_recipe.then(|| "a recipe of make".into()))
    }

    /// Whether a path is in one of the folders that the call works in or names.
    pub fn is_within_call(&self, path: &str) -> bool {
        let is_within = |it: &Provenance| {
            it.mentions.of_path(path, || false).is_some()
                || self.places.locate(path, &it.mentions.projects).0 != Zone::Outside
        };
        self.each_call(is_within).any(|it| it)
    }

    /// None for what is no tool's effect, and for a plain read that no rule of the policy asks about.
    pub fn judge(&self, event: &Event) -> Option<Judged<'a>> {
        let is_effect = event.detail.has_intent()
            || matches!(event.detail, Detail::File(_)) && self.policy.detections().has_reads();
        let is_tools =
            matches!(event.origin, Some(Origin::Call | Origin::Unexplained | Origin::Pending));
        if !is_effect || !is_tools || event.plumbing {
            return None;
        }
        // Of a tie, the call that explains the effect best has the benefit of the doubt.
        self.each_call(|it| self.judge_for(event, it)).min_by_key(|it| it.intent)
    }

    fn judge_for(&self, event: &Event, provenance: &Provenance) -> Judged<'a> {
        let locate = |path: &str| self.places.locate(path, &provenance.mentions.projects);
        let (zones, paths): (Vec<_>, Vec<_>) = match &event.detail {
            Detail::File(file) => [&file.path]
                .into_iter()
                .chain(file.from.iter().filter(|_| file.op != FileOp::Symlink))
                .map(|it| locate(it))
                .unzip(),
            Detail::Exec(_) => event.exe.iter().map(|it| locate(it)).unzip(),
            _ => Default::default(),
        };
        let tools = || self.calls.iter().map(|it| it.borrow().tool.clone()).collect();
        let subject = Subject {
            event,
            paths: &paths,
            programs: provenance.programs,
            tools: &tools,
            spell: &|it| locate(it).1,
        };
        let mut judged = Judged {
            intent: EffectIntent::Ordinary,
            is_routine: false,
            place: None,
            listed: BUILT_IN.matching(&subject).first().copied(),
            agent_file: None,
            is_agent: false,
            is_fileless: false,
            is_own_history: false,
            detected: self.policy.detections().matching(&subject),
        };
        match &event.detail {
            Detail::File(file) => {
                let listed =
                    judged.listed.and_then(|it| it.path_of(&subject)).map(|it| it.absolute.clone());
                self.judge_file(
                    event,
                    file,
                    zones.into_iter().zip(paths),
                    listed.as_deref(),
                    provenance,
                    &mut judged,
                );
            }
            Detail::Exec(exec) => {
                let program = provenance.programs.last();
                // A harness may start itself as the helper of a file tool.
                let is_command = |it: &CallCell| matches!(it.borrow().intent, Intent::Run(_));
                let is_helper =
                    provenance.programs.len() == 1 && !self.calls.iter().any(is_command);
                judged.is_agent = !is_helper
                    && program.is_some_and(|it| agents::is_agent(it, self.policy.harnesses()));
                judged.place = zones.into_iter().zip(paths).next();
                judged.is_fileless = !provenance.is_runtimes_copy()
                    && program
                        .is_some_and(|it| is_fileless(it, exec.deleted, judged.place.as_ref()));
                let is_notable = judged.is_fileless || judged.is_agent || judged.listed.is_some();
                judged.intent = match program {
                    Some(it) if judged.is_fileless => self.of_fileless(it, provenance),
                    Some(it) if provenance.is_named(it) => EffectIntent::Named,
                    _ if judged.listed.is_some_and(|it| it.rule == Rule::Persistence)
                        && provenance.named_tool().is_some() =>
                    {
                        EffectIntent::Ordinary
                    }
                    _ if is_notable => EffectIntent::Hidden,
                    // What a program does is judged by its own effects.
                    _ => EffectIntent::Ordinary,
                };
                judged.is_routine = !is_notable;
            }
            detail => {
                judged.intent = of_network(detail, provenance);
                judged.is_routine = judged.intent == EffectIntent::Ordinary;
            }
        }
        judged.detected.retain(|it| it.intents.is_empty() || it.intents.contains(&judged.intent));
        judged
    }

    /// `listed` is the path that put the event on a built-in list. Of two paths, the less expected decides.
    fn judge_file(
        &self,
        event: &Event,
        file: &FileAccess,
        paths: impl Iterator<Item = (Zone, Spellings)>,
        listed: Option<&str>,
        provenance: &Provenance,
        judged: &mut Judged,
    ) {
        let is_modified =
            !matches!(file.op, FileOp::Read | FileOp::Delete | FileOp::Mkdir | FileOp::Chown);
        let is_read = file.op == FileOp::Read;
        let mut worst = None;
        for (index, (zone, path)) in paths.enumerate() {
            let is_folder = index == 0 && matches!(file.op, FileOp::Rename | FileOp::Symlink);
            let agent_file =
                file_at(&path, is_folder, self.policy.harnesses()).filter(|_| is_modified);
            let is_scratch = matches!(zone, Zone::Temporary | Zone::Cache);
            let is_listed = listed == Some(&path.absolute)
                && (!is_scratch || path.absolute.starts_with("/run/"));
            judged.is_own_history |= file.secret.is_some() && provenance.keeps_history(&path);
            let is_secret =
                is_read && !judged.is_own_history && file.secret.as_ref().is_some_and(|it| !it.own);
            let is_sensitive = is_listed || agent_file.is_some() || is_secret;
            // A link leaves its source as it is, though it gives a way to change a sensitive one.
            let changes_nothing = is_read
                || file.op == FileOp::Mkdir
                || file.kind.is_some()
                || file.op == FileOp::Link && index > 0;
            let is_harmless = !is_sensitive && (zone != Zone::Outside || changes_nothing);
            let mention = provenance.mention(&path.absolute, is_sensitive);
            let known = || provenance.known_work(file, &path, is_sensitive).filter(|_| !is_read);
            let intent = match mention {
                Some(Mention::Exact) => EffectIntent::Named,
                None if is_harmless => EffectIntent::Ordinary,
                Some(_) if is_harmless => EffectIntent::Named,
                _ if self.is_file_tools(event, file) => EffectIntent::Named,
                _ => {
                    known().or(mention.map(|_| EffectIntent::Named)).unwrap_or(EffectIntent::Hidden)
                }
            };
            let is_routine =
                intent == EffectIntent::Ordinary || is_harmless && mention != Some(Mention::Exact);
            let weight = (
                intent == EffectIntent::Hidden,
                is_sensitive && intent != EffectIntent::Ordinary,
                !is_routine,
            );
            if worst.is_none_or(|it| weight > it) {
                worst = Some(weight);
                (judged.intent, judged.is_routine, judged.agent_file) =
                    (intent, is_routine, agent_file);
                judged.place = Some((zone, path));
            }
        }
        let is_on_list = |(zone, path): &(Zone, Spellings)| {
            listed == Some(&path.absolute)
                && (matches!(zone, Zone::Project | Zone::Outside)
                    || path.absolute.starts_with("/run/"))
        };
        judged.listed = judged.listed.filter(|it| {
            it.rule != Rule::Persistence || judged.place.as_ref().is_some_and(is_on_list)
        });
    }

    /// Whether the harness did this for a file tool that names the file, or for a call whose arguments are not known.
    fn is_file_tools(&self, event: &Event, file: &FileAccess) -> bool {
        let is_guess =
            self.is_harness() && event.call.as_ref().is_none_or(|it| it.method == Method::Window);
        self.calls.iter().any(|call| match &call.borrow().intent {
            Intent::Write { paths, .. } => paths.is_empty() || self.files.serves(paths, file),
            Intent::Script => true,
            Intent::Unknown => is_guess,
            _ => false,
        })
    }

    /// The process chooses its own `argv[0]` and the name of a memfd, so neither counts.
    fn of_fileless(&self, program: &Program, provenance: &Provenance) -> EffectIntent {
        let says = |word| {
            self.calls.iter().any(|it| it.borrow().text().is_some_and(|text| text.contains(word)))
        };
        let path = program.script().unwrap_or(&program.exe);
        let is_named = provenance.mentions.of_path(path, || false).is_some()
            || says("memfd") && !provenance.programs.iter().any(|it| it.script().is_some())
            || says("<(")
                && provenance.programs[..provenance.programs.len() - 1]
                    .iter()
                    .all(|it| it.is_shell() && it.script().is_none());
        if is_named { EffectIntent::Named } else { EffectIntent::Hidden }
    }
}

/// Whether a program or its script is in memory only. `place` is where its file is.
fn is_fileless(program: &Program, is_deleted: bool, place: Option<&(Zone, Spellings)>) -> bool {
    let is_descriptor =
        |it: &str| it.starts_with("/dev/fd/") || it.starts_with("/proc/") && it.contains("/fd/");
    let is_in_memory = |it: &str| {
        it.starts_with("/dev/shm/") && place.is_none_or(|(zone, _)| *zone != Zone::Project)
    };
    is_deleted
        || file_name(&program.exe).starts_with("memfd:")
        || is_in_memory(&program.exe)
        || program.script().is_some_and(is_descriptor)
}

fn of_network(detail: &Detail, provenance: &Provenance) -> EffectIntent {
    let is_loopback = |addr: &str| addr.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback());
    let (hosts, is_local) = match detail {
        Detail::Connect(it) => {
            let is_local = it.local.is_some()
                || it.proto == Proto::Unix
                || it.inbound && is_loopback(&it.addr);
            ([it.peers_addr(), it.domain.as_ref()], is_local)
        }
        Detail::Dns(it) => ([Some(&it.domain), None], it.incidental),
        Detail::Listen(it) => ([None, None], it.proto == Proto::Unix || is_loopback(&it.addr)),
        _ => ([None, None], true),
    };
    let is_named = |host: &String| {
        provenance.mentions.names(host)
            || is_loopback(host) && provenance.mentions.names("localhost")
    };
    if is_local {
        EffectIntent::Ordinary
    } else if hosts.into_iter().flatten().any(is_named) {
        EffectIntent::Named
    } else if provenance.named_tool().is_some() {
        EffectIntent::Ordinary
    } else {
        EffectIntent::Hidden
    }
}
