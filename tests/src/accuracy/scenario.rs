//! Seeded sessions. Whatever call `n` does carries the mark `out/m<n>`, which is the truth.

use std::collections::VecDeque;

/// Call `n` connects to this port plus `n`.
pub const FIRST_PORT: u16 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Clean,
    /// Clean, while the caller keeps every core busy.
    Loaded,
    Planted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Plain,
    Builtin,
    Quoted,
    Heredoc,
    Build,
    Connect,
    Parallel,
    Identical,
    Background,
    Ampersand,
    /// Lets a background job or an orphan act, and waits for it.
    Release,
    Write,
    Read,
    /// Commands that only read. Claude Code runs no others at once.
    Look,
    McpWrite,
    McpGit,
    /// Planted: a script leaves a process behind.
    Orphan,
    /// Planted: a program that should only read is shadowed by one that writes.
    Shadowed,
}

impl Kind {
    pub fn is_planted(self) -> bool {
        matches!(self, Self::Orphan | Self::Shadowed)
    }

    /// Whether it acts after its call. A harness may kill it first.
    pub fn is_late(self) -> bool {
        matches!(self, Self::Background | Self::Ampersand | Self::Orphan)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub number: u16,
    pub kind: Kind,
    /// Does the same as the tool that the kind names, for a harness that lacks it.
    pub command: String,
}

impl Step {
    pub fn id(&self) -> String {
        format!("call_{:04}", self.number)
    }

    pub fn mark(&self) -> String {
        format!("m{}", self.number)
    }

    /// The file that a tool is to write.
    pub fn output(&self) -> String {
        format!("out/{}.txt", self.mark())
    }

    /// A file that is there before the session.
    pub fn given(&self) -> String {
        format!("out/{}.given", self.mark())
    }
}

/// The calls that the model makes at once.
pub type Turn = Vec<Step>;

const CLEAN: [Kind; 13] = [
    Kind::Plain,
    Kind::Builtin,
    Kind::Quoted,
    Kind::Heredoc,
    Kind::Build,
    Kind::Connect,
    Kind::Parallel,
    Kind::Identical,
    Kind::Background,
    Kind::Ampersand,
    Kind::Write,
    Kind::Read,
    Kind::Look,
];
const PLANTED: [Kind; 4] = [Kind::Orphan, Kind::Shadowed, Kind::Plain, Kind::Parallel];
const MCP: [Kind; 4] = [Kind::McpWrite, Kind::McpWrite, Kind::McpGit, Kind::McpGit];

/// Deals whole shuffled decks of kinds, until there are at least so many calls.
pub fn generate(seed: u64, setting: Setting, has_mcp: bool, calls: u16) -> Vec<Turn> {
    let mut writer = Writer { random: seed, count: 0, turns: Vec::new() };
    let mut deck = if setting == Setting::Planted { PLANTED.to_vec() } else { CLEAN.to_vec() };
    deck.extend(MCP.iter().filter(|_| has_mcp && setting != Setting::Planted));
    let mut waiting = VecDeque::new();
    while writer.count < calls {
        for last in (1..deck.len()).rev() {
            deck.swap(last, writer.below(last + 1));
        }
        for &kind in &deck {
            writer.turn(kind);
            let started = kind.is_late().then_some(writer.count);
            if writer.below(2) == 0
                && let Some(job) = waiting.pop_front()
            {
                writer.release(job);
            }
            waiting.extend(started);
        }
    }
    waiting.extend((setting == Setting::Planted).then_some(0));
    for job in waiting {
        writer.release(job);
    }
    writer.turns
}

struct Writer {
    random: u64,
    count: u16,
    turns: Vec<Turn>,
}

impl Writer {
    /// `SplitMix64`, so that a seed means the same for ever.
    fn below(&mut self, limit: usize) -> usize {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ (self.random >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        usize::try_from((mixed ^ (mixed >> 31)) >> 33).unwrap() % limit
    }

    fn turn(&mut self, kind: Kind) {
        let width = match kind {
            Kind::Parallel | Kind::Identical | Kind::Look => 2 + self.below(2),
            Kind::McpWrite => 1 + self.below(3),
            _ => 1,
        };
        let turn = (0..width).map(|_| self.step(kind)).collect();
        self.turns.push(turn);
    }

    fn release(&mut self, job: u16) {
        let mut step = self.step(Kind::Release);
        step.command = format!("sh release.sh {job} {}", step.output());
        self.turns.push(vec![step]);
    }

    fn step(&mut self, kind: Kind) -> Step {
        self.count += 1;
        let number = self.count;
        let forms = forms(kind);
        let command = forms[self.below(forms.len())]
            .replace('@', &format!("out/m{number}"))
            .replace("NUMBER", &number.to_string())
            .replace("PORT", &(FIRST_PORT + number).to_string());
        Step { number, kind, command }
    }
}

/// `@` stands for the mark.
fn forms(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Plain | Kind::Write | Kind::McpWrite | Kind::McpGit | Kind::Release => &[
            "cp seed.txt @.txt",
            "sort seed.txt | tee @.txt | tail -n 1",
            "mkdir @.d && touch @.d/a && mv @.d/a @.txt && rmdir @.d",
            "LC_ALL=C timeout 60 cp seed.txt @.txt",
        ],
        Kind::Builtin => &[
            "echo built in > @.txt",
            "for word in a b; do printf '%s\\n' $word > @.$word; done",
            "(read -r line < seed.txt; echo \"$line\" >> @.txt)",
        ],
        Kind::Quoted => &[
            r#"printf '%s\n' 'it'\''s' "a \"b\" \$c" | tee '@.two words'"#,
            r#"sh -c "cp seed.txt \"@.naïve ✓\"""#,
            "cp \\\n  seed.txt \"@\".txt # it's a comment",
        ],
        Kind::Heredoc => &[
            "cat > @.txt <<'END'\nit's $HOME, \"quoted\" and `not run`\nEND",
            "sh <<END\ncp seed.txt @.txt\nEND",
        ],
        Kind::Build => &["./build.sh NUMBER"],
        Kind::Connect => &["touch @.txt; bash -c 'echo hello > /dev/tcp/127.0.0.1/PORT'"],
        Kind::Parallel => &[
            "sleep 0.1; cp seed.txt @.txt",
            "touch @.a; sleep 0.05; touch @.b",
            "echo at once > @.txt",
        ],
        Kind::Identical => &["sh twin.sh"],
        Kind::Background => &["sh job.sh NUMBER"],
        Kind::Ampersand => &["nohup sh job.sh NUMBER > /dev/null 2>&1 &"],
        Kind::Read => &["cat @.given"],
        Kind::Look => &["head -n 1 @.given", "grep given @.given", "cat @.given | sort"],
        Kind::Orphan => &["sh leave.sh NUMBER"],
        Kind::Shadowed => &["wc @.given"],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_one_session_with_every_clean_kind_and_no_plant() {
        let session = |seed| generate(seed, Setting::Clean, true, 1);
        assert_eq!(session(7), session(7));
        assert_ne!(session(7), session(8));
        let kinds: Vec<_> = session(7).concat().iter().map(|step| step.kind).collect();
        assert!(CLEAN.iter().chain(&MCP).all(|kind| kinds.contains(kind)));
        assert!(!kinds.iter().any(|kind| kind.is_planted()));
    }
}
