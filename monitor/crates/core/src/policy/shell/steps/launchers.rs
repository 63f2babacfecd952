//! Programs that run their arguments.

use super::{
    ANY, COMPUTED, Dialect, Kind, Result, Scan, Word,
    builtins::{CHANGES_SHELL, Scope, names_script},
};
use crate::policy::shell::Shell;

const UNKNOWN_OPTION: &str = "gives a launcher an option that sandwatch does not know";
const PIPED: &str = "has a shell read commands from its input";

/// Options as `getopt` has them: a `:` follows each that takes a value.
struct Launcher {
    name: &'static str,
    short: &'static str,
    long: &'static [&'static str],
    /// How many words come between the options and the command.
    operands: usize,
    /// It gives the command nothing that the command would lack without it.
    is_transparent: bool,
}

const fn transparent(
    name: &'static str,
    short: &'static str,
    long: &'static [&'static str],
) -> Launcher {
    Launcher { name, short, long, operands: 0, is_transparent: true }
}

const fn opaque(
    name: &'static str,
    short: &'static str,
    long: &'static [&'static str],
) -> Launcher {
    Launcher { name, short, long, operands: 0, is_transparent: false }
}

const LAUNCHERS: &[Launcher] = &[
    transparent("builtin", "", &[]),
    transparent("command", "pvV", &[]),
    transparent("exec", "cla:", &[]),
    transparent("env", "i0u:C:", &["ignore-environment", "null", "unset:", "chdir:"]),
    transparent("nice", "n:0123456789", &["adjustment:"]),
    transparent("nohup", "", &[]),
    transparent("stdbuf", "i:o:e:", &["input:", "output:", "error:"]),
    transparent("time", "pvqaf:o:", &["portability", "verbose", "format:"]),
    Launcher {
        operands: 1,
        ..transparent(
            "timeout",
            "vk:s:",
            &["foreground", "preserve-status", "verbose", "kill-after:", "signal:"],
        )
    },
    opaque("doas", "nu:", &[]),
    opaque("setsid", "cfw", &["ctty", "fork", "wait"]),
    opaque("sudo", "AbEHkKlnPSvu:g:p:D:", &["preserve-env", "non-interactive", "user:", "group:"]),
    opaque(
        "xargs",
        "0oprtxa:d:E:I:L:n:P:s:",
        &[
            "null",
            "no-run-if-empty",
            "verbose",
            "arg-file:",
            "delimiter:",
            "max-args:",
            "max-procs:",
        ],
    ),
];

/// Launchers whose options are not known. The command may start at any of their arguments.
const OTHER_LAUNCHERS: &[&str] = &[
    "busybox",
    "bwrap",
    "chroot",
    "chrt",
    "fakeroot",
    "firejail",
    "ionice",
    "ltrace",
    "nocorrect",
    "noglob",
    "nsenter",
    "pkexec",
    "prlimit",
    "setarch",
    "setpriv",
    "strace",
    "systemd-run",
    "taskset",
    "toybox",
    "unbuffer",
    "unshare",
    "valgrind",
    "xvfb-run",
];
/// These may also give an argument to a shell.
const SHELL_LAUNCHERS: &[&str] = &["flock", "parallel", "runuser", "script", "sg", "su", "watch"];
const FIND_ACTIONS: [&str; 4] = ["-exec", "-execdir", "-ok", "-okdir"];

fn is_in(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|it| it.as_bytes() == name)
}

fn only_informs(args: &[Word]) -> bool {
    matches!(args, [only] if only.is("--version") || only.is("--help"))
}

/// An option by its letter or long name, with its value.
type Given = (Vec<u8>, Option<Word>);

impl Launcher {
    /// The options, and the words after them.
    fn options<'a>(&self, mut args: &'a [Word]) -> Result<(Vec<Given>, &'a [Word])> {
        let mut given = Vec::new();
        while let [word, rest @ ..] = args
            && word.shape.starts_with(b"-")
        {
            args = rest;
            let mut value = |attached: &[u8]| match args {
                _ if !attached.is_empty() => Ok(Some(Word::plain(attached))),
                [value, rest @ ..] if !value.repeats => {
                    args = rest;
                    Ok(Some(value.clone()))
                }
                _ => Err(COMPUTED),
            };
            match word.literal().ok_or(COMPUTED)? {
                b"--" => break,
                [b'-', b'-', long @ ..] => {
                    let mut halves = long.splitn(2, |it| *it == b'=');
                    let (name, attached) = (halves.next().unwrap_or_default(), halves.next());
                    let value = match attached {
                        _ if is_in(self.long, name) => None,
                        _ if !is_in(self.long, &[name, b":"].concat()) => {
                            return Err(UNKNOWN_OPTION);
                        }
                        Some(attached) => Some(Word::plain(attached)),
                        None => value(b"")?,
                    };
                    given.push((name.to_vec(), value));
                }
                [_, letters @ ..] if !letters.is_empty() => {
                    for (at, letter) in letters.iter().enumerate() {
                        let known = self.short.split_once(char::from(*letter));
                        if known.ok_or(UNKNOWN_OPTION)?.1.starts_with(':') {
                            given.push((vec![*letter], value(&letters[at + 1..])?));
                            break;
                        }
                        given.push((vec![*letter], None));
                    }
                }
                _ => return Err(UNKNOWN_OPTION),
            }
        }
        Ok((given, args))
    }
}

/// The words, with `filling` in place of each `mark`.
fn filled(words: &[Word], mark: &[u8], filling: &[u8]) -> Vec<Word> {
    let fill = |word: &Word| match memchr::memmem::find(&word.shape, mark) {
        Some(at) => Word { shape: [&word.shape[..at], filling].concat(), expands: true, ..*word },
        None => word.clone(),
    };
    words.iter().map(fill).collect()
}

impl Scan {
    /// Notes a simple command, and what it runs in turn.
    pub(super) fn run(&mut self, words: &[Word], dialect: Dialect) -> Result {
        let Some((program, args)) = words.split_first() else { return Ok(()) };
        let name = program.file_name();
        // To zsh, `=rm` is the path of `rm`.
        if program.repeats || name.contains(&ANY) || name.starts_with(b"=") {
            return Err(COMPUTED);
        }
        self.descend()?;
        let index = self.steps.list.len();
        self.add(Kind::Run, words, true)?;
        let needs_rule = match self.builtin(&program.shape, args, dialect)? {
            Some(needs_rule) => needs_rule,
            None if only_informs(args) => true,
            None => self.launch(name, args, dialect)? || program.system_name() != name,
        };
        self.steps.list[index].needs_rule = needs_rule;
        self.depth -= 1;
        Ok(())
    }

    /// Says whether the program needs a rule of its own.
    fn launch(&mut self, name: &[u8], args: &[Word], dialect: Dialect) -> Result<bool> {
        if let Some(launcher) = LAUNCHERS.iter().find(|it| it.name.as_bytes() == name) {
            return self.launcher(launcher, args, dialect);
        }
        match Shell::named(name) {
            Some(Shell::Foreign) if args.first().is_none_or(|it| it.could_be("-\0")) => {
                return Err(COMPUTED);
            }
            Some(Shell::Foreign) | None => {}
            Some(shell) => return self.shell(shell, args),
        }
        if name == b"find" {
            self.find(args)?;
        } else if is_in(OTHER_LAUNCHERS, name) || is_in(SHELL_LAUNCHERS, name) {
            self.guess(args, is_in(SHELL_LAUNCHERS, name))?;
        }
        Ok(true)
    }

    fn launcher(&mut self, launcher: &Launcher, args: &[Word], dialect: Dialect) -> Result<bool> {
        let (options, rest) = launcher.options(args)?;
        let (operands, mut command) =
            rest.split_at_checked(launcher.operands).unwrap_or((rest, &[]));
        if operands.iter().any(|it| it.repeats || it.could_be("-\0")) {
            return Err(COMPUTED);
        }
        let option = |letter: &[u8]| options.iter().rfind(|(name, _)| name == letter);
        while matches!(launcher.name, "env" | "sudo")
            && let [word, rest @ ..] = command
            && let Some(at) = word.shape.iter().position(|it| matches!(*it, b'=' | ANY))
            && word.shape[at] == b'='
        {
            let value = Word { shape: word.shape[at + 1..].to_vec(), repeats: false, ..*word };
            self.set(&word.shape[..at], &value, Scope::Exported)?;
            command = rest;
        }
        match launcher.name {
            "command" if option(b"v").or(option(b"V")).is_some() => return Ok(true),
            "xargs" if !command.is_empty() => {
                let mark = option(b"I").and_then(|(_, mark)| mark.as_ref());
                let mut command = match mark {
                    Some(mark) => filled(command, mark.literal().ok_or(COMPUTED)?, &[ANY]),
                    None => command.to_vec(),
                };
                // A later -L or -n cancels -I.
                if mark.is_none()
                    || [&b"L"[..], b"n", b"max-args"].iter().any(|it| option(it).is_some())
                {
                    command.push(Word::any_words());
                }
                self.run(&command, dialect)?;
            }
            _ => self.run(command, dialect)?,
        }
        // These change the environment or a program's name, or write a file.
        let does_more = match launcher.name {
            "env" | "exec" => !options.is_empty(),
            "time" => option(b"o").is_some(),
            _ => false,
        };
        Ok(!launcher.is_transparent || does_more || (command.is_empty() && launcher.name != "exec"))
    }

    fn shell(&mut self, shell: Shell, mut args: &[Word]) -> Result<bool> {
        let (mut letters, mut is_plain) = (Vec::new(), true);
        while let [word, rest @ ..] = args
            && matches!(word.shape.first(), Some(b'-' | b'+'))
        {
            args = rest;
            match word.literal().ok_or(COMPUTED)? {
                b"--" | b"-" => break,
                b"--login" | b"--norc" | b"--noprofile" => {}
                [_, b'-', ..] => return Err(UNKNOWN_OPTION),
                flags => {
                    for _ in flags.iter().filter(|it| matches!(it, b'o' | b'O')) {
                        let (value, rest) = args.split_first().ok_or(UNKNOWN_OPTION)?;
                        is_plain &= value.literal().ok_or(COMPUTED)? == b"pipefail";
                        args = rest;
                    }
                    letters.extend(&flags[1..]);
                }
            }
        }
        match args.first() {
            Some(script) if letters.contains(&b'c') => {
                if !is_plain || !letters.iter().all(|it| b"celoux".contains(it)) {
                    self.doubt(CHANGES_SHELL);
                }
                let dialect = if shell == Shell::Bash { Dialect::Bash } else { Dialect::Posix };
                self.script(script.literal().ok_or(COMPUTED)?, dialect)?;
                Ok(shell == Shell::Extended)
            }
            Some(file) if !letters.contains(&b's') && names_script(file) => Ok(true),
            _ => Err(PIPED),
        }
    }

    fn find(&mut self, args: &[Word]) -> Result {
        let is_test = |word: &Word| matches!(word.shape.first(), Some(b'-' | b'(' | b')' | b'!'));
        // With one place to start from, all that it finds begins with that.
        let start = match args {
            [start, next, ..] if !is_test(start) && is_test(next) => {
                start.literal().unwrap_or_default()
            }
            _ => &[],
        };
        for (at, word) in args.iter().enumerate() {
            if !FIND_ACTIONS.iter().any(|it| word.could_be(it)) {
                continue;
            }
            if word.repeats {
                return Err(COMPUTED);
            }
            let rest = &args[at + 1..];
            self.pay(rest.len())?;
            let ends =
                |at: &usize| rest[*at].is(";") || (rest[*at].is("+") && rest[at - 1].is("{}"));
            let end = (1..rest.len()).find(ends);
            let may_end = rest.iter().skip(1).any(|it| it.could_be(";") || it.could_be("+"));
            if !may_end || rest.first().is_some_and(|it| is_test(it) && !it.shape.contains(&b'/')) {
                continue;
            }
            let start = if word.is("-exec") { start } else { &[] };
            let mut command =
                filled(&rest[..end.unwrap_or(rest.len())], b"{}", &[start, &[ANY]].concat());
            if let Some(last) = command.last_mut() {
                last.repeats |= end.is_some_and(|end| rest[end].is("+"));
            }
            self.run(&command, Dialect::Posix)?;
        }
        Ok(())
    }

    /// Notes each command that the arguments could hold, for rules that deny or ask.
    fn guess(&mut self, args: &[Word], has_shell: bool) -> Result {
        let first = self.steps.list.len();
        for (at, word) in args.iter().enumerate() {
            if has_shell && !word.shape.starts_with(b"-") {
                self.script(word.literal().ok_or(COMPUTED)?, Dialect::Posix)?;
            }
            if !word.shape.starts_with(b"-") {
                self.run(&args[at..], Dialect::Posix)?;
            }
        }
        self.steps.list[first..].iter_mut().for_each(|step| step.needs_rule = false);
        Ok(())
    }
}
