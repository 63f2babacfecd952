//! Which changes to a repository's git config may leave the sandbox.
//!
//! Git has dozens of keys that name a command, and each release adds more. So the keys that are known to run
//! nothing are listed, and every other is held back.

use std::collections::{BTreeMap, BTreeSet};

/// Each key's values, in order. Keys are as `git config --list` spells them. A key with no `=` has the value `true`.
pub type Config = BTreeMap<String, Vec<String>>;

/// A section, with `.*` if it has subsections, and its keys that hold no command and no path. `*` is any key.
const INERT: &[(&str, &str)] = &[
    ("advice", "*"),
    ("branch", "autosetupmerge autosetuprebase sort"),
    ("branch.*", "description gh-merge-base github-pr-owner-number merge rebase vscode-merge-base"),
    ("color", "*"),
    ("color.*", "*"),
    ("commit", "cleanup gpgsign verbose"),
    ("core", "abbrev autocrlf bare commitgraph compression eol filemode ignorecase"),
    ("core", "logallrefupdates longpaths precomposeunicode preloadindex quotepath"),
    ("core", "repositoryformatversion safecrlf sparsecheckout sparsecheckoutcone symlinks"),
    ("core", "untrackedcache whitespace"),
    ("diff", "algorithm colormoved mnemonicprefix noprefix renamelimit renames"),
    ("extensions", "objectformat partialclone refstorage relativeworktrees worktreeconfig"),
    ("fetch", "prune"),
    ("gc", "auto autodetach"),
    ("index", "sparse version"),
    ("init", "defaultbranch"),
    ("lfs", "repositoryformatversion"),
    ("lfs.*", "access locksverify"),
    ("log", "date decorate"),
    ("maintenance", "auto"),
    ("merge", "conflictstyle ff renames"),
    ("pull", "ff rebase"),
    ("push", "autosetupremote followtags"),
    ("rebase", "autosquash autostash updaterefs"),
    ("receive", "denycurrentbranch denydeletes denynonfastforwards"),
    ("remote.*", "gh-resolved partialclonefilter promisor prune tagopt"),
    ("rerere", "autoupdate enabled"),
    ("submodule", "active recurse"),
    ("submodule.*", "active branch"),
    ("tag", "gpgsign sort"),
    ("user", "email name"),
];
/// Keys that hold a remote's name or URL.
const REMOTES: &[(&str, &str)] = &[
    ("branch.*", "pushremote remote"),
    ("remote", "pushdefault"),
    ("remote.*", "pushurl url"),
    ("submodule.*", "url"),
];
const REFSPECS: &[(&str, &str)] = &[("remote.*", "fetch mirror push")];
/// For any other scheme, git runs the program `git-remote-SCHEME`.
const SCHEMES: [&str; 5] = ["file", "git", "http", "https", "ssh"];

/// Reads the output of `git config --list --null`.
pub fn parse(listing: &str) -> Config {
    let mut config = Config::new();
    for entry in listing.split_terminator('\0') {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        config.entry(key.into()).or_default().push(value.into());
    }
    config
}

/// What became of a config's keys. A key that was removed has no values.
#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub inert: Config,
    pub held_back: Vec<String>,
}

/// Sorts the keys that differ between `before` and `after`. `original` is the config as the user last left it.
/// `is_work_tree` tells whether a value of `core.worktree` stays in the project.
pub fn changes(
    original: &Config,
    before: &Config,
    after: &Config,
    is_work_tree: impl Fn(&str) -> bool,
) -> Changes {
    let mut changes = Changes::default();
    let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    for key in keys.into_iter().filter(|key| before.get(*key) != after.get(*key)) {
        let values = after.get(key).cloned().unwrap_or_default();
        let is_inert = if original.get(key) == after.get(key) || is_listed(INERT, key) {
            true
        } else if is_listed(REMOTES, key) {
            values.iter().all(|it| is_plain_remote(it) && !redirects(original, key, it))
        } else if is_listed(REFSPECS, key) {
            // On a remote of the user's, these could make a push delete branches there, or a fetch overwrite them here.
            let tracks = |it: &String| {
                it.split_once(':').is_some_and(|it| it.1.starts_with("refs/remotes/"))
            };
            !is_of_users_remote(original, key)
                || values.iter().all(|it| tracks(it) && key.rsplit('.').next() == Some("fetch"))
        } else {
            key == "core.worktree" && values.iter().all(|it| is_work_tree(it))
        };
        if is_inert {
            changes.inert.insert(key.clone(), values);
        } else {
            changes.held_back.push(key.clone());
            // The key was removed on the way to its new value.
            let users = original.get(key).filter(|_| !before.contains_key(key));
            changes.inert.extend(users.map(|it| (key.clone(), it.clone())));
        }
    }
    changes
}

/// A key as it may be shown. A subsection is often a URL, which may hold a password.
pub fn without_subsection(key: &str) -> String {
    match key.split_once('.').zip(key.rsplit_once('.')) {
        Some(((section, _), (start, name))) if start != section => format!("{section}.*.{name}"),
        _ => key.into(),
    }
}

fn is_listed(list: &[(&str, &str)], key: &str) -> bool {
    let key = without_subsection(key);
    let Some((section, name)) = key.rsplit_once('.') else { return false };
    let mut names = list.iter().filter(|it| it.0 == section).flat_map(|it| it.1.split(' '));
    names.any(|it| it == "*" || it == name)
}

/// Whether git reaches this remote without running a program that the value chooses.
fn is_plain_remote(remote: &str) -> bool {
    let is_helper = remote.split_once("::").is_some_and(|(start, _)| !start.contains(['[', '/']));
    let (scheme, rest) = remote.split_once("://").unwrap_or(("ssh", remote));
    !is_helper
        && SCHEMES.contains(&scheme)
        && !rest.starts_with('-')
        && !rest.contains(|it: char| it.is_control() || "`$;|&<>".contains(it))
}

/// Whether this value would send the user's next fetch or push to a place that is not one of their own remotes.
fn redirects(original: &Config, key: &str, value: &str) -> bool {
    let is_users = value == "." || original.contains_key(&format!("remote.{value}.url"));
    match without_subsection(key).as_str() {
        "remote.*.url" | "remote.*.pushurl" => is_of_users_remote(original, key),
        "branch.*.remote" => !is_users && original.contains_key(key),
        "branch.*.pushremote" | "remote.pushdefault" => !is_users,
        _ => false,
    }
}

fn is_of_users_remote(original: &Config, key: &str) -> bool {
    key.rsplit_once('.').is_some_and(|(remote, _)| original.contains_key(&format!("{remote}.url")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_held_back(key: &str, value: &str) -> bool {
        let before = parse(
            "remote.origin.url\nhttps://example.com/a\0branch.main.remote\norigin\0core.bare\0",
        );
        let mut after = before.clone();
        after.insert(key.into(), vec![value.into()]);
        let changes = changes(&before, &before, &after, |path| path == "../../../lib");
        assert_eq!(changes.inert.len() + changes.held_back.len(), 1);
        changes.inert.is_empty()
    }

    #[test]
    fn what_everyday_commands_save_is_inert() {
        for (key, value) in [
            ("branch.fix/a.b.remote", "origin"),
            ("branch.main.merge", "refs/heads/main"),
            ("remote.fork.url", "git@example.com:ann/app.git"),
            ("remote.fork.url", "ssh://[2001:db8::1]/app"),
            ("remote.fork.url", "../app.git"),
            ("branch.topic.remote", "fork"),
            ("remote.fork.mirror", "true"),
            ("remote.origin.fetch", "+refs/heads/a:refs/remotes/origin/a"),
            ("remote.fork.fetch", "+refs/heads/*:refs/remotes/fork/*"),
            ("submodule.lib.url", "https://example.com/lib"),
            ("core.worktree", "../../../lib"),
            ("user.email", "ann@example.com"),
        ] {
            assert!(!is_held_back(key, value), "{key} = {value}");
        }
    }

    #[test]
    fn commands_paths_redirects_and_unknown_keys_are_held_back() {
        for (key, value) in [
            ("core.fsmonitor", "./x"),
            ("core.hookspath", "x"),
            ("core.worktree", "/home/ann"),
            ("core.x.bare", "true"),
            ("include.path", "x"),
            ("alias.st", "!x"),
            ("filter.a.clean", "x"),
            ("remote.fork.uploadpack", "x"),
            ("remote.fork.url", "ext::sh -c x"),
            ("remote.fork.url", "evil://x"),
            ("remote.fork.url", "ssh://-oProxyCommand=x/a"),
            ("remote.origin.url", "https://example.org/a"),
            ("remote.origin.pushurl", "https://example.org/a"),
            ("remote.origin.mirror", "true"),
            ("remote.origin.push", "+HEAD:main"),
            ("remote.origin.fetch", "+refs/heads/*:refs/heads/*"),
            ("remote.pushdefault", "fork"),
            ("branch.main.pushremote", "../other.git"),
            ("branch.main.remote", "fork"),
            ("branch.topic.remote", "ext::x"),
            ("submodule.lib.update", "!x"),
            ("hook.of-a-later-git.command", "x"),
        ] {
            assert!(is_held_back(key, value), "{key} = {value}");
        }
    }

    #[test]
    fn a_remote_that_is_added_again_with_another_url_gets_its_own_back() {
        let (original, after) =
            (parse("remote.origin.url\nold\0"), parse("remote.origin.url\nnew\0"));
        assert_eq!(changes(&original, &Config::new(), &after, |_| false).inert, original);
    }

    #[test]
    fn a_remote_may_be_removed_and_the_users_hooks_may_not() {
        let before = parse("remote.origin.url\nx\0core.hookspath\n.husky\0");
        let changes = changes(&before, &before, &Config::new(), |_| false);
        assert_eq!(changes.inert, Config::from([("remote.origin.url".into(), vec![])]));
        assert_eq!(changes.held_back, ["core.hookspath"]);
    }
}
