//! Which programs a credential belongs to, and how they are run when they only use it.

use super::{POD_TOKENS, environ_of};
use crate::{
    harness::Specs,
    model::{path::is_at, program::stem},
};

/// How a program was started.
#[derive(Clone, Debug, Default)]
pub struct Invocation {
    /// The file that runs.
    pub exe: String,
    /// The script that it interprets, with its symlinks resolved.
    pub script: Option<String>,
    /// What follows the program, or its script.
    pub args: Vec<String>,
    pub cwd: String,
    /// The folders from which its environment lets it load code.
    pub code_folders: Vec<String>,
    /// A harness that a tool starts owns the credentials in its own folder.
    pub harnesses: Specs,
}

struct Owner {
    /// File names, of a program or of its script.
    programs: &'static [&'static str],
    /// Secrets' names, each with all below it.
    secrets: &'static [&'static str],
    /// The options that take a credential's path in order to use it. A path anywhere else may be there to be shown.
    options: &'static [&'static str],
    /// Words with which it prints the credential, or reads or sends a file of the caller's choice.
    unless: &'static [&'static str],
}

const fn owner(programs: &'static [&'static str], secrets: &'static [&'static str]) -> Owner {
    Owner { programs, secrets, options: &[], unless: &[] }
}

const NETRC: &str = "~/.netrc";
const ENVIRON: &str = "/proc";
/// Git's programs that ask a helper for a password and keep it to themselves.
const GIT_CLIENTS: [&str; 3] = ["git-remote-http", "git-remote-https", "git-lfs"];

/// The owners that are run with `python -m`.
const MODULES: [&str; 4] = ["pip", "twine", "poetry", "azure.cli"];

const PS_TAKES_VALUE: [&str; 12] = [
    "--Group", "--User", "--cols", "--format", "--group", "--pid", "--ppid", "--sid", "--sort",
    "--tty", "--user", "--width",
];
/// Past this many arguments, symlinks among the rest are not followed.
const MAX_RESOLVED: usize = 64;

const OWNERS: &[Owner] = &[
    Owner { options: &["-i", "IdentityFile"], unless: &["-F"], ..owner(&["ssh"], &["~/.ssh"]) },
    Owner { options: &["-f"], unless: &["-p"], ..owner(&["ssh-keygen"], &["~/.ssh"]) },
    owner(&["ssh-add"], &["~/.ssh"]),
    owner(&["gpg-agent"], &["~/.gnupg"]),
    owner(&GIT_CLIENTS, &[NETRC]),
    owner(&["git", "git-credential-store"], &["~/.git-credentials", "~/.config/git/credentials"]),
    Owner { unless: &["token", "--show-token", "--input"], ..owner(&["gh"], &["~/.config/gh"]) },
    Owner {
        options: &["--userconfig"],
        ..owner(&["npm-cli.js", "npx-cli.js", "pnpm", "pnpm.cjs", "yarn.js", "bun"], &["~/.npmrc"])
    },
    owner(&["pip", "uv", "poetry", "twine"], &[NETRC, "~/.pypirc"]),
    owner(&["go"], &[NETRC]),
    Owner {
        unless: &[
            "--post-file",
            "--body-file",
            "--input-file",
            "-i",
            "--config",
            "--execute",
            "-e",
        ],
        ..owner(&["wget"], &[NETRC])
    },
    owner(&["cargo"], &["~/.cargo/credentials.toml", "~/.cargo/credentials", NETRC]),
    owner(&["gem", "bundle"], &["~/.gem/credentials"]),
    owner(
        &["docker", "docker-buildx", "docker-compose", "podman", "buildah", "skopeo", "helm"],
        &["~/.docker/config.json", "~/.config/containers/auth.json"],
    ),
    Owner {
        unless: &["get", "export-credentials"],
        ..owner(&["aws"], &["~/.aws", POD_TOKENS[0], POD_TOKENS[1]])
    },
    Owner { unless: &["get-access-token"], ..owner(&["az", "azure.cli"], &["~/.azure"]) },
    Owner {
        unless: &["print-access-token", "print-identity-token"],
        ..owner(&["gcloud.py"], &["~/.config/gcloud"])
    },
    Owner {
        options: &["--kubeconfig"],
        unless: &["--raw", "--flatten"],
        ..owner(&["kubectl", "helm"], &["~/.kube", POD_TOKENS[0], POD_TOKENS[1]])
    },
    Owner { unless: &["console"], ..owner(&["terraform", "tofu"], &["~/.terraform.d"]) },
    Owner { unless: &["print", "lookup"], ..owner(&["vault"], &["~/.vault-token"]) },
    Owner {
        unless: &["--remote-debugging-port", "--remote-debugging-pipe", "--load-extension"],
        ..owner(
            &["chromium", "chrome", "firefox", "firefox-esr"],
            &["~/.config/chromium", "~/.config/google-chrome", "~/.mozilla"],
        )
    },
    owner(&["gnome-keyring-daemon"], &["~/.local/share/keyrings"]),
    owner(&["psql", "pg_dump", "pg_restore"], &["~/.pgpass", "~/.psql_history"]),
    owner(&["mysql", "mariadb", "mysqldump"], &["~/.my.cnf", "~/.mysql_history"]),
    owner(
        &[
            "sudo",
            "su",
            "unix_chkpwd",
            "passwd",
            "chage",
            "useradd",
            "usermod",
            "groupadd",
            "gpasswd",
            "systemd-sysusers",
            // As root, it reads this for any `getpwnam`.
            "perl",
        ],
        &["/etc/shadow", "/etc/gshadow"],
    ),
    // They open every process's environment, whatever they are asked.
    owner(&["ps", "pgrep", "pkill", "pidwait", "pidof", "top", "w"], &[ENVIRON]),
    owner(&["systemctl", "systemd-detect-virt"], &[ENVIRON]),
];

fn is_interpreter(exe: &str) -> bool {
    matches!(stem(exe), "node" | "nodejs" | "python" | "ruby")
}

fn is_owner(program: &str, harnesses: Specs) -> bool {
    OWNERS.iter().any(|owner| owner.programs.contains(&program))
        || harnesses.all(|it| it.credentials.programs).any(|it| it == program)
}

/// Whether a program of this name can be an owner, or run one.
pub(crate) fn may_own(exe: &str, harnesses: Specs) -> bool {
    is_interpreter(exe) || is_owner(stem(exe), harnesses)
}

/// Whether an entry of an environment makes a program run code that is not its own.
pub(crate) fn injects_code(entry: &str) -> bool {
    match entry.split_once('=') {
        Some(("LD_PRELOAD" | "LD_AUDIT", value)) => !value.is_empty(),
        Some(("RUBYOPT", value)) => value.contains("-r") || value.contains("-I"),
        Some(("NODE_OPTIONS", value)) => value.split([' ', '=', '"']).any(|word| {
            matches!(word, "-r" | "--require" | "--import") || word.ends_with("loader")
        }),
        _ => false,
    }
}

/// The folders that an entry of an environment adds to those from which `exe` loads code.
pub(crate) fn code_folders<'a>(exe: &str, entry: &'a str) -> impl Iterator<Item = &'a str> {
    let list = entry.split_once('=').filter(|(name, value)| {
        !value.is_empty()
            && matches!(
                (*name, stem(exe)),
                ("LD_LIBRARY_PATH", _)
                    | ("PYTHONPATH" | "PYTHONHOME" | "PYTHONUSERBASE", "python")
                    | ("RUBYLIB", "ruby")
                    | ("NODE_PATH", "node" | "nodejs")
            )
    });
    list.into_iter().flat_map(|(_, value)| value.split(':'))
}

/// Whether `word` gives this option, in any of the ways that programs take one, or is this plain word.
fn gives(word: &str, option: &str) -> bool {
    let name = word.split('=').next().unwrap_or_default();
    match (option.strip_prefix('-'), word.strip_prefix('-')) {
        (Some(long), _) if long.starts_with('-') => name.len() > 3 && option.starts_with(name),
        (Some(letter), Some(letters)) => {
            let is_cluster =
                letters.len() <= 4 && letters.bytes().all(|it| it.is_ascii_alphanumeric());
            letters.starts_with(letter) || is_cluster && letters.contains(letter)
        }
        _ => name == option,
    }
}

impl Invocation {
    /// None for an interpreter that is given code, or options that may load some. `resolve` follows symlinks.
    pub fn new(
        exe: &str,
        argv: &[String],
        cwd: &str,
        harnesses: Specs,
        resolve: impl Fn(&str) -> String,
    ) -> Option<Self> {
        let mut rest = argv.get(1..)?;
        let mut script = None;
        if is_interpreter(exe) {
            let is_plain = |word: &String| {
                let letters = word.strip_prefix('-').filter(|_| stem(exe) == "python");
                letters
                    .is_some_and(|it| !it.is_empty() && it.chars().all(|it| "BEIPSsu".contains(it)))
            };
            rest = &rest[rest.iter().take_while(|word| is_plain(word)).count()..];
            let (first, after) = rest.split_first()?;
            (script, rest) = if stem(exe) == "python" && matches!(first.as_str(), "-m" | "-Im") {
                let (module, after) =
                    after.split_first().filter(|it| MODULES.contains(&it.0.as_str()))?;
                (Some(module.clone()), after)
            } else if first.starts_with('-') {
                return None;
            } else if first.starts_with('/') {
                (Some(resolve(first)), after)
            } else {
                (Some(resolve(&format!("{cwd}/{first}"))), after)
            };
        }
        Some(Self {
            exe: exe.into(),
            script,
            args: rest.to_vec(),
            cwd: cwd.into(),
            code_folders: Vec::new(),
            harnesses,
        })
    }

    fn program(&self) -> &str {
        match self.script.as_deref() {
            // How pip runs itself to set up a build.
            Some(script) if script.ends_with("/pip/__pip-runner__.py") => "pip",
            script => stem(script.unwrap_or(&self.exe)),
        }
    }

    /// Whether it is any credential's owner.
    pub fn is_known(&self) -> bool {
        is_owner(self.program(), self.harnesses)
    }

    /// The module that Python was told to run.
    pub fn module(&self) -> Option<&str> {
        self.script.as_deref().filter(|script| !script.starts_with('/'))
    }

    /// The folder of the virtual environment that its script would be in, if it is pip.
    pub(crate) fn pip_environment(&self) -> Option<&str> {
        let script = self.script.as_deref().filter(|_| self.program() == "pip")?;
        let (folder, _) =
            script.rsplit_once("/lib/python").or_else(|| script.rsplit_once("/bin/"))?;
        Some(folder)
    }

    /// Whether it is a git credential helper, which may give a secret only to a git client.
    pub(crate) fn is_git_helper(&self) -> bool {
        matches!(self.program(), "git" | "git-credential-store")
            || self.args.iter().any(|word| word == "git-credential")
    }

    pub(crate) fn is_git_client(&self) -> bool {
        GIT_CLIENTS.contains(&self.program())
    }

    /// Whether the secret `name`, opened at `path`, is its own, and it was not asked to show that. `resolve` follows
    /// symlinks.
    pub fn uses(&self, name: &str, path: &str, resolve: impl Fn(&str) -> String) -> bool {
        let name = if environ_of(name).is_some() { ENVIRON } else { name };
        let owns = |owner: &&Owner| {
            owner.programs.contains(&self.program())
                && owner.secrets.iter().any(|secret| is_at(name, secret))
        };
        let is_own_login = self.harnesses.each().any(|it| {
            it.credentials.programs.contains(&self.program())
                && name.strip_prefix("~/").is_some_and(|path| is_at(path, it.folder))
        });
        let harness = is_own_login.then_some(owner(&[], &[]));
        OWNERS.iter().filter(owns).chain(&harness).any(|owner| {
            let has = |option: &str| self.args.iter().any(|word| gives(word, option));
            // To gh's other commands, `-t` is a title or a template.
            let shows_token = self.program() == "gh" && has("auth") && has("-t");
            !owner.unless.iter().copied().any(has)
                && !shows_token
                && !self.lists_environments()
                && (self.program() != "git"
                    || self.args.first().is_some_and(|it| it == "credential-store"))
                && (self.program() == "ssh-add" || !self.names_bare(path, owner.options, &resolve))
        })
    }

    /// Whether it prints environments, as `ps e`, `ps auxe` and `ps -o environ` do.
    fn lists_environments(&self) -> bool {
        let mut is_value = false;
        let asks = |word: &String| {
            let was_value = std::mem::take(&mut is_value);
            if was_value || word.starts_with("--") {
                is_value = !was_value && PS_TAKES_VALUE.contains(&word.as_str());
                return word.contains("environ");
            }
            // What follows such a letter is its value, in this word or else in the next.
            let is_bsd = !word.starts_with('-');
            let takers = if is_bsd { "kOopqtU" } else { "CGgOopqstUu" };
            let end = word.find(|letter| takers.contains(letter));
            is_value = end == Some(word.len().saturating_sub(1));
            word.contains("environ") || is_bsd && word[..end.unwrap_or(word.len())].contains('e')
        };
        self.program() == "ps" && self.args.iter().any(asks)
    }

    /// Whether an argument names the file other than as the value of one of `options`.
    fn names_bare(&self, path: &str, options: &[&str], resolve: impl Fn(&str) -> String) -> bool {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let names = |word: &str| {
            word.strip_suffix(name).is_some_and(|it| it.ends_with('/') || self.cwd == folder)
        };
        let leads_there = |word: &str| {
            let value = match word.split_once('=') {
                Some((_, value)) => value,
                None if word.starts_with('-') => word.get(2..).unwrap_or_default(),
                None => word,
            };
            let from = if value.starts_with('/') { "" } else { &self.cwd };
            !path.starts_with(ENVIRON) && resolve(&format!("{from}/{value}")) == path
        };
        let is_value = |at: usize, word: &str| {
            let before = at.checked_sub(1).and_then(|it| self.args.get(it));
            let attached = word.strip_prefix("-o").unwrap_or(word);
            options.iter().any(|option| {
                // Short options may be run together, as in `-yf`.
                let ends = |it: &String| {
                    it == option
                        || option.len() == 2 && it.starts_with('-') && it.ends_with(&option[1..])
                };
                attached.starts_with(option) || before.is_some_and(ends)
            })
        };
        self.args.iter().enumerate().any(|(at, word)| {
            !is_value(at, word) && (names(word) || at < MAX_RESOLVED && leads_there(word))
        })
    }
}
