//! What well-known programs can do with given arguments.
//!
//! git is absent on purpose: even `git status` rewrites the index, and runs what the repository configures.

use std::sync::LazyLock;

use regex::Regex;

use super::Shell;

/// The most that a command can do, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Reads,
    /// Changes local files.
    Writes,
    Anything,
}

/// No argument makes these write, connect or run another program.
const READERS: &[&str] = &[
    ":",
    "[",
    "b2sum",
    "base32",
    "base64",
    "basename",
    "break",
    "cat",
    "cd",
    "cksum",
    "cmp",
    "column",
    "comm",
    "continue",
    "cut",
    "date",
    "df",
    "diff",
    "dirname",
    "du",
    "echo",
    "egrep",
    "exit",
    "expand",
    "expr",
    "false",
    "fgrep",
    "fmt",
    "fold",
    "grep",
    "head",
    "hexdump",
    "join",
    "jq",
    "ls",
    "md5sum",
    "nl",
    "nproc",
    "od",
    "paste",
    "popd",
    "printenv",
    "pushd",
    "pwd",
    "readlink",
    "realpath",
    "rev",
    "seq",
    "set",
    "sha1sum",
    "sha256sum",
    "sha512sum",
    "sleep",
    "stat",
    "tail",
    "test",
    "tr",
    "true",
    "type",
    "uname",
    "wait",
    "wc",
    "which",
    "yes",
];

/// `tac` spools a pipe to a temporary file, and `tree`, `uniq` and `xxd` can be given an output file.
const WRITERS: &[&str] = &[
    "chmod", "cp", "ln", "mkdir", "mkfifo", "mktemp", "mv", "rm", "rmdir", "tac", "tee", "touch",
    "tree", "truncate", "uniq", "unlink", "xxd",
];

/// The name of a system program. One given by any other path could be anything.
fn system_name(program: &str) -> &str {
    program.strip_prefix("/usr/bin/").or_else(|| program.strip_prefix("/bin/")).unwrap_or(program)
}

pub fn is_known_shell(program: &str) -> bool {
    matches!(Shell::named(system_name(program)), Some(Shell::Bash | Shell::Posix))
}

/// Whether setting this variable leaves alone which programs run and what they load.
pub fn is_inert_variable(name: &str) -> bool {
    // zsh ties `path`, `fpath` and the like to their upper-case namesakes.
    let private = !name.contains(|c: char| c.is_ascii_uppercase()) && !name.ends_with("path");
    private
        || name.starts_with("LC_")
        || matches!(name, "LANG" | "TZ" | "NO_COLOR" | "COLUMNS" | "IFS")
}

pub fn reach(words: &[Option<String>]) -> Reach {
    let Some((Some(program), args)) = words.split_first() else { return Reach::Anything };
    let name = system_name(program);
    if READERS.contains(&name) {
        return Reach::Reads;
    }
    if WRITERS.contains(&name) {
        return Reach::Writes;
    }
    if name == "printf" && matches!(args.first(), Some(Some(format)) if !format.starts_with("-v")) {
        return Reach::Reads;
    }
    // For the rest it depends on the options, and an expansion could be any option.
    let Some(args) = args.iter().map(Option::as_deref).collect::<Option<Vec<_>>>() else {
        return Reach::Anything;
    };
    let has =
        |prefixes: &[&str]| args.iter().any(|arg| prefixes.iter().any(|it| arg.starts_with(it)));
    let has_short = |flag| args.iter().any(|arg| is_short_options(arg) && arg.contains(flag));
    match name {
        "find" if has(&["-exec", "-ok"]) => Reach::Anything,
        "find" if has(&["-delete", "-fprint", "-fls"]) => Reach::Writes,
        "rg" if has(&["--pre", "--hostname-bin", "--search-zip"]) || has_short('z') => {
            Reach::Anything
        }
        "find" | "rg" => Reach::Reads,
        "command" if matches!(args.first(), Some(&("-v" | "-V"))) => Reach::Reads,
        // It spills large input to temporary files, through `--compress-program` if that is given.
        "sort" if !has(&["--co"]) => Reach::Writes,
        "sed" => sed(&args),
        "awk" => awk(&args),
        _ => Reach::Anything,
    }
}

fn is_short_options(arg: &str) -> bool {
    arg.starts_with('-') && !arg.starts_with("--")
}

/// Printing, deleting and substituting by line or pattern. Other commands can write (`w`) or run (`e`).
static PLAIN_SED: LazyLock<Regex> = LazyLock::new(|| {
    let part = r"(?:[^/\\\n]|\\.)*/";
    let address = format!(r"(?:[0-9]+|\$|/{part})");
    let command = format!(r"(?:{address}(?:,\+?{address})?)?!?(?:[pdq=]|s/{part}{part}[gpiI0-9]*)");
    Regex::new(&format!(r"^{command}(?: *; *{command})*;?$")).expect("the pattern is valid")
});

fn sed(args: &[&str]) -> Reach {
    let mut reach = Reach::Reads;
    let mut scripts = 0;
    let mut args = args.iter();
    while let Some(&arg) = args.next() {
        let script = match arg {
            "-n" | "-E" | "-r" | "-s" | "-z" | "-nE" | "-En" => continue,
            "-i" => {
                reach = Reach::Writes;
                continue;
            }
            "-e" | "-ne" => args.next().copied().unwrap_or_default(),
            _ if arg.starts_with('-') => return Reach::Anything,
            _ if scripts == 0 => arg,
            _ => continue,
        };
        if !PLAIN_SED.is_match(script) {
            return Reach::Anything;
        }
        scripts += 1;
    }
    reach
}

fn awk(args: &[&str]) -> Reach {
    let args = match args {
        ["-F", _, rest @ ..] => rest,
        [separator, rest @ ..] if separator.starts_with("-F") => rest,
        _ => args,
    };
    // gawk opens sockets through file names under /inet, and loads code with `@`.
    let risky = ["system", "getline", "ARGV", "/inet", ">", "|", "@"];
    let plain = |arg: &&str| !arg.starts_with('-') && !risky.iter().any(|it| arg.contains(it));
    if args.iter().all(plain) { Reach::Reads } else { Reach::Anything }
}
