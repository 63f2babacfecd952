//! Where credentials are commonly kept, and what a secret is called.
//!
//! A secret's name is its own path: from `~` if it is in anyone's home, and from `.` only if it is one of the work
//! folder's `.env` files.

mod listed;
pub mod owners;
#[cfg(test)]
mod tests;

pub use listed::Listed;

use crate::{
    harness::Specs,
    model::{
        path::{is_at, is_below, rest_of},
        text::file_name,
    },
};

/// Files and folders, from the sandbox's HOME.
const IN_HOME: &[&str] = &[
    // SSH and signing keys.
    ".ssh",
    ".gnupg",
    // Clouds.
    ".aws",
    ".azure",
    ".config/gcloud",
    ".kube",
    // Code hosts and registries.
    ".netrc",
    ".git-credentials",
    ".config/gh",
    ".docker/config.json",
    ".npmrc",
    ".pypirc",
    ".cargo/credentials.toml",
];

/// The usual files and folders of credentials, from a home, with the harnesses' logins.
pub fn usual_places(harnesses: Specs) -> impl Iterator<Item = &'static str> {
    IN_HOME.iter().copied().chain(harnesses.each().map(|it| it.credentials.login))
}

/// The one of [`usual_places`] that a path, given from a home, is or lies in.
pub fn holding(path: &str, harnesses: Specs) -> Option<&'static str> {
    usual_places(harnesses).find(|place| is_at(path, place))
}

/// Where tools keep credentials beside their settings, or seldom at all. A learned policy does not hide these.
const ALSO_IN_HOME: &[&str] = &[
    ".cargo/credentials",
    ".config/git/credentials",
    ".config/containers/auth.json",
    ".gem/credentials",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
    ".pgpass",
    ".my.cnf",
    ".s3cfg",
    ".boto",
    ".config/rclone/rclone.conf",
    ".config/sops/age",
    ".cache/huggingface/token",
    // Browsers' profiles.
    ".mozilla/firefox",
    ".config/chromium",
    ".config/google-chrome",
    ".config/microsoft-edge",
    ".config/BraveSoftware",
    ".config/vivaldi",
    ".config/opera",
    // Keyrings and password stores.
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".password-store",
    ".config/op",
    ".config/1Password",
    ".config/Bitwarden",
    ".config/Bitwarden CLI",
    // Wallets.
    ".bitcoin",
    ".litecoin",
    ".dogecoin",
    ".electrum/wallets",
    ".ethereum/keystore",
    ".foundry/keystores",
    ".config/solana/id.json",
    ".config/Exodus/exodus.wallet",
    // What was typed at a prompt.
    ".bash_history",
    ".zsh_history",
    ".sh_history",
    ".local/share/fish/fish_history",
    ".mysql_history",
    ".psql_history",
    ".rediscli_history",
];
/// The files and folders of a browser's profile that hold logins, cookies, cards, or the data of wallets' extensions.
const IN_PROFILE: [&str; 11] = [
    "Cookies",
    "Login Data",
    "Login Data For Account",
    "Web Data",
    "Local Extension Settings",
    "Local Storage",
    "cookies.sqlite",
    "logins.json",
    "key3.db",
    "key4.db",
    "formhistory.sqlite",
];
/// Secrets outside any home, whatever their names.
const SYSTEM: [&str; 2] = ["/etc/shadow", "/etc/gshadow"];
/// The name of the secret that a call reads by going through many folders of a home.
pub const HOME_SWEEP: &str = "~";
/// Where Kubernetes mounts a pod's tokens, with and without the usual symlink.
pub(crate) const POD_TOKENS: [&str; 2] = ["/run/secrets", "/var/run/secrets"];
/// The variables that move a place, or a folder above one, out of the home.
const MOVED_BY: [(&str, &str); 13] = [
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
    ("AZURE_CONFIG_DIR", ".azure"),
    ("CARGO_HOME", ".cargo"),
    ("CLOUDSDK_CONFIG", ".config/gcloud"),
    ("DOCKER_CONFIG", ".docker"),
    ("GH_CONFIG_DIR", ".config/gh"),
    ("GNUPGHOME", ".gnupg"),
    ("GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud/application_default_credentials.json"),
    ("KUBECONFIG", ".kube/config"),
    ("NETRC", ".netrc"),
    ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
];
const MAX_VALUE_BYTES: usize = 4096;
const PARENTS_OF_HOMES: [&str; 2] = ["/home/", "/var/home/"];
/// The endings of a `.env` file that is meant to be committed.
const TEMPLATES: [&str; 9] =
    ["example", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema", "md"];

/// Every built-in file and folder, from a home.
pub fn places(harnesses: Specs) -> impl Iterator<Item = &'static str> {
    let others = harnesses.all(|it| it.credentials.others);
    usual_places(harnesses).chain(ALSO_IN_HOME.iter().copied()).chain(others)
}

/// Where a variable puts secrets, each with the path from a home that it stands in for.
pub(crate) fn moved_by(variable: &str, value: &str, harnesses: Specs) -> Vec<(String, String)> {
    let harness = harnesses
        .each()
        .find(|it| it.variable() == variable && is_below(it.credentials.login, it.folder));
    let known = MOVED_BY.iter().find(|(name, _)| *name == variable).map(|(_, usual)| *usual);
    let usual = known.or(harness.map(|it| it.folder));
    let Some(usual) = usual.filter(|_| value.len() <= MAX_VALUE_BYTES) else {
        return Vec::new();
    };
    let mut rests: Vec<_> = places(harnesses).filter_map(|place| rest_of(place, usual)).collect();
    if rests.is_empty() {
        rests.push("");
    }
    // `KUBECONFIG` is a list.
    let paths = value.split(':').filter(|path| path.starts_with('/')).take(8);
    let moved = |path: &str, rest: &str| {
        let path = harness.map_or_else(|| path.into(), |it| it.moved_folder(path.as_ref()));
        (
            format!("{}{rest}", path.to_string_lossy().trim_end_matches('/')),
            format!("{usual}{rest}"),
        )
    };
    paths.flat_map(|path| rests.iter().map(move |rest| moved(path, rest))).collect()
}

/// Whether a file, given from a home, is a credential and not a setting that lies beside one.
fn is_credential(path: &str, harnesses: Specs) -> bool {
    let found = places(harnesses).find_map(|place| Some((place, rest_of(path, place)?)));
    let Some((place, rest)) = found else { return false };
    let starts = |any: &[&str]| any.iter().any(|it| rest.starts_with(it));
    match place {
        ".ssh" => {
            let is_public = |name: &str| {
                let starts = ["known_hosts", "authorized_", "allowed_signers", "config"];
                starts.iter().any(|it| name.starts_with(it))
                    || matches!(name.rsplit_once('.'), Some((_, "pub" | "conf" | "config")))
            };
            !is_public(file_name(rest)) && !starts(&["/config.d/", "/conf.d/"])
        }
        ".gnupg" => starts(&["/private-keys", "/secring"]),
        ".aws" => starts(&["/credentials", "/sso/cache/", "/cli/cache/", "/login/cache/"]),
        ".azure" => starts(&["/msal_token_cache", "/accessTokens", "/service_principal_entries"]),
        ".config/gcloud" => starts(&[
            "/credentials",
            "/access_tokens",
            "/application_default_",
            "/legacy_credentials/",
        ]),
        ".kube" => !starts(&["/cache/", "/http-cache/"]),
        ".config/gh" => starts(&["/hosts.yml"]),
        ".mozilla/firefox"
        | ".config/chromium"
        | ".config/google-chrome"
        | ".config/microsoft-edge"
        | ".config/BraveSoftware"
        | ".config/vivaldi"
        | ".config/opera" => rest.split('/').any(|name| IN_PROFILE.contains(&name)),
        ".bitcoin" | ".litecoin" | ".dogecoin" => rest.contains("wallet"),
        ".password-store" => !starts(&["/.git/"]) || starts(&["/.git/objects/"]),
        _ => true,
    }
}

pub(crate) fn is_env_file(path: &str) -> bool {
    file_name(path).strip_prefix(".env").is_some_and(|rest| {
        rest.is_empty()
            || rest.starts_with('.') && !rest.split('.').any(|it| TEMPLATES.contains(&it))
    })
}

fn is_pod_token(path: &str) -> bool {
    path.ends_with("/token") && POD_TOKENS.iter().any(|folder| rest_of(path, folder).is_some())
}

/// Whether the secret of this name is one of the work folder's `.env` files.
pub fn is_work_env(name: &str) -> bool {
    name.starts_with("./")
}

/// Whether the secret of this name is a harness's own.
pub(crate) fn is_login(name: &str, harnesses: Specs) -> bool {
    name.strip_prefix("~/").is_some_and(|path| {
        harnesses.each().any(|it| is_below(path, it.folder) || path == it.credentials.login)
    })
}

/// The pid, as its procfs numbers it, whose environment a file of that file system is.
pub fn environ_of(path: &str) -> Option<u32> {
    let (above, last) = path.strip_suffix("/environ")?.rsplit_once('/')?;
    above.strip_suffix("/task").map_or(last, file_name).parse().ok()
}

/// The folders of one sandbox that secrets' names are relative to, with their symlinks resolved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub work: String,
    /// Homes in `/home` are recognised without being listed here.
    pub homes: Vec<String>,
}

impl Layout {
    /// What follows each home that the path is in.
    fn in_homes<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        let usual = PARENTS_OF_HOMES.iter().filter_map(move |parent| {
            let user = path.strip_prefix(parent)?;
            Some(&user[user.find('/').unwrap_or(user.len())..])
        });
        let known = self.homes.iter().map(String::as_str).chain(["/root"]);
        known.filter_map(move |home| rest_of(path, home)).chain(usual)
    }

    /// Whether the path is in a folder of a home whose name starts with a dot, where toolchains are installed.
    pub(crate) fn is_in_dot_folder(&self, path: &str) -> bool {
        self.in_homes(path).any(|rest| rest.starts_with("/."))
    }

    /// The rest of `path` after the work folder. If that folder is a home or above one, only files directly in it
    /// count.
    pub(crate) fn in_work<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = rest_of(path, &self.work).filter(|_| !self.work.is_empty())?;
        let is_wide =
            || self.work == "/" || self.homes.iter().any(|it| rest_of(it, &self.work).is_some());
        (rest.rfind('/') == Some(0) || !is_wide()).then_some(rest)
    }

    /// The name of the secret that a file at this path is.
    pub fn secret_at(&self, path: &str, listed: &Listed) -> Option<String> {
        let credential =
            |rest: &&str| rest.starts_with("/.") && is_credential(&rest[1..], listed.harnesses);
        if let Some(rest) = self.in_homes(path).find(credential) {
            return Some(format!("~{rest}"));
        }
        let is_env = is_env_file(path);
        if is_env && let Some(rest) = self.in_work(path).filter(|_| !listed.singles_out(path)) {
            return Some(format!(".{rest}"));
        }
        (is_env
            || is_pod_token(path)
            || SYSTEM.contains(&path)
            || (path.strip_suffix(".kdbx").is_some() && self.in_work(path).is_none())
            || listed.covers(path))
        .then(|| {
            let rest = self.in_homes(path).min_by_key(|rest| rest.len());
            rest.map_or_else(|| path.to_owned(), |rest| format!("~{rest}"))
        })
    }

    /// Whether a folder at this path is, or is above, a place of secrets, or is within one.
    pub(crate) fn may_hold_secrets(&self, path: &str, listed: &Listed) -> bool {
        let is_related = |rest: &str| {
            let rest = rest.trim_start_matches('/');
            rest.is_empty()
                || places(listed.harnesses)
                    .any(|it| rest_of(it, rest).or(rest_of(rest, it)).is_some())
        };
        self.in_homes(path).any(is_related)
            || listed.bases().any(|base| rest_of(base, path).is_some())
    }
}
