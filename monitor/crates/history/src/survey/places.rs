//! From the paths that a sandbox used to the few folders and patterns that a policy names.

use sandwatch_core::{
    model::{
        Folders,
        path::{is_at, rest_of},
        text::{REDACTED, is_hidden, path::path_of},
    },
    policy::{
        files::{self, Files, Right},
        volatile_paths,
    },
};

/// How many components of a path are kept: below the sandbox's own folders, and elsewhere.
const DEPTHS: (usize, usize) = (3, 4);
/// The part of `/sys` that a jail has only if asked.
const CGROUPS: &str = "/sys/fs/cgroup";
/// Harnesses ask whether these exist, which no sensor sees, to learn whether they are in a container.
pub const MARKERS: [&str; 2] = ["/.dockerenv", "/run/.containerenv"];
/// What `/bin/sh` is on the usual systems. A shell tool's profile lists both, since a harness may put a script before a
/// program in some sessions only, as one does for `rm`. The tool's own shell can run any script in any case.
pub const SYSTEM_SHELLS: [&str; 2] = ["/usr/bin/bash", "/usr/bin/dash"];
/// System folders, which a draft makes readable as a whole.
const SYSTEM: [&str; 8] = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/nix", CGROUPS];
/// These hold one folder for each program or user, the deepest first.
const SHARED: [&str; 8] = [
    "/run/user",
    "/var/cache",
    "/var/lib",
    "/var/log",
    "/var/tmp",
    "/usr/local",
    "/usr/lib",
    "/usr/share",
];
const SHARED_IN_HOME: [&str; 5] = [".local/share", ".local/state", ".local", ".config", ".cache"];

/// The rest of a path that is in a folder, or is it. A folder that is unknown or is `/` holds nothing.
pub fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = rest_of(path, folder).filter(|_| folder.len() > 1)?;
    Some(rest.strip_prefix('/').unwrap_or(rest))
}

/// Whether a path is at or below a folder. False if the folder is unknown, which is to say empty.
pub fn is_within(path: &str, folder: &str) -> bool {
    !folder.is_empty() && is_at(path, folder)
}

pub fn parent(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |slash| slash.max(1))]
}

/// Shortens `path`, which ends in `rest`, so that it keeps only `names` components of `rest`.
fn down_to<'a>(path: &'a str, rest: &str, names: usize) -> &'a str {
    let beyond = rest.match_indices('/').nth(names - 1).map_or(0, |(at, _)| rest.len() - at);
    &path[..path.len() - beyond]
}

/// The innermost of the sandbox's own folders that holds a path: `.` or `~`, and the rest of the path.
fn base<'a>(path: &'a str, folders: &Folders) -> Option<(&'static str, &'a str)> {
    let bases = [(".", &folders.work), ("~", &folders.home)].into_iter();
    bases
        .filter_map(|(sign, folder)| Some((sign, below(path, folder)?)))
        .min_by_key(|(_, rest)| rest.len())
}

/// As much of a path as can matter to a jail. None if nothing of it does.
pub fn cut<'a>(path: &'a str, folders: &Folders) -> Option<&'a str> {
    let (bare, exact) = (Files { is_jail: true, ..Files::default() }, path_of(path));
    let is_given = files::is_staging(&exact) || bare.right(&exact) != Right::Deny;
    if is_given && !is_within(path, CGROUPS) || path.split('/').any(|name| name == "..") {
        return None;
    }
    Some(match base(path, folders) {
        Some((_, rest)) => down_to(path, rest, DEPTHS.0),
        None => down_to(path, path.strip_prefix('/')?, DEPTHS.1),
    })
}

/// The folder or file that a jail should list for a path. `None` for a read of a mere ancestor folder.
pub fn root<'a>(path: &'a str, folders: &Folders, is_change: bool) -> Option<&'a str> {
    let upto =
        |folder: &str| below(path, folder).map(|_| &path[..folder.trim_end_matches('/').len()]);
    let in_shared = |rest: &'a str, shared: &[&str]| {
        down_to(path, shared.iter().find_map(|it| below(rest, it)).unwrap_or(rest), 1)
    };
    let is_on_the_way = [&folders.work, &folders.home].iter().any(|it| is_within(it, path));
    match base(path, folders) {
        Some((".", _)) => upto(&folders.work),
        _ if path == "/" || is_on_the_way && !is_change => None,
        Some((_, rest)) if !is_change && (SHARED_IN_HOME.contains(&rest)) => None,
        Some((_, rest)) => Some(in_shared(rest, &SHARED_IN_HOME)),
        None => {
            let system = SYSTEM.iter().filter(|_| !is_change);
            let whole = system.copied().chain(["/tmp", &folders.temp]).find_map(upto);
            let shared = SHARED.iter().find_map(|it| below(path, it));
            let is_top = shared == Some("") || parent(path) == "/";
            let own =
                shared.map_or_else(|| down_to(path, &path[1..], 2), |rest| down_to(path, rest, 1));
            whole.or((is_change || !is_top).then_some(own))
        }
    }
}

/// Whether a folder serves so many programs that a draft never opens all of it: the home folder and those above it,
/// `/tmp`, and the likes of `~/.config` and `/var/tmp`.
pub fn is_wide(folder: &str, folders: &Folders) -> bool {
    ["/", "/tmp"].contains(&folder)
        || SHARED.contains(&folder)
        || is_within(&folders.home, folder)
        || below(folder, &folders.home).is_some_and(|rest| SHARED_IN_HOME.contains(&rest))
}

/// The outermost folder of a path that is at or below `root` and is not wide, or else the path itself if that is not.
pub fn narrow<'a>(path: &'a str, root: &str, folders: &Folders) -> Option<&'a str> {
    let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
    ends.filter(|end| *end >= root.len()).map(|end| &path[..end]).find(|it| !is_wide(it, folders))
}

/// Whether a path is in one of the folders at home where all programs keep their settings, data and caches.
pub fn is_shared_in_home(path: &str, folders: &Folders) -> bool {
    below(path, &folders.home)
        .is_some_and(|rest| SHARED_IN_HOME.iter().any(|it| below(rest, it).is_some()))
}

/// Spells a path as a policy would, with `.` or `~` for the sandbox's own folders.
pub fn spell(path: &str, folders: &Folders) -> String {
    match base(path, folders) {
        Some((sign, "")) => sign.to_owned(),
        Some((sign, rest)) => format!("{sign}/{rest}"),
        None => path.to_owned(),
    }
}

/// Whether a path is a literal wherever a policy takes one, and has no invisible characters.
pub fn is_plain(path: &str) -> bool {
    !path.contains(|c| is_hidden(c) || "*?[]{}$\\".contains(c))
}

/// A pattern for a program and for its later builds.
pub fn program(exe: &str, folders: &Folders) -> Result<String, &'static str> {
    if !exe.starts_with('/')
        || exe.starts_with("/memfd:")
        || exe.split('/').any(|name| name == "..")
    {
        return Err("it has no stable path");
    }
    if exe.contains(|c| is_hidden(c) || c == '\\') || exe.contains(REDACTED) {
        return Err("its path has characters that a pattern can't hold");
    }
    Ok(match base(exe, folders) {
        Some((sign, rest)) if !rest.is_empty() => {
            format!("{sign}/{}", volatile_paths::steady(rest))
        }
        _ => volatile_paths::steady(exe),
    })
}
