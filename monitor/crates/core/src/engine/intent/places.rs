//! Whether a path is in the project, in a temporary folder, in a cache, or elsewhere.

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Folders,
        path::{dotted_ends, is_at, joined, rest_of},
    },
    policy::{detect::Spellings, known_work::KNOWN},
};

const MAX_PROJECTS: usize = 16;
const PARENTS_OF_HOMES: [&str; 2] = ["/home/", "/var/home/"];
/// These are no part of a project that is all of `/`.
const SYSTEM: [&str; 14] = [
    "/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/nix", "/opt", "/proc", "/run", "/sbin",
    "/sys", "/usr", "/var",
];
/// Links in these lead to any folder, as `/proc/self/cwd` does, or to a temporary one.
const LINKED: [&str; 5] = ["/dev", "/proc", "/run/shm", "/var/lock", "/var/run"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Project,
    Temporary,
    Cache,
    Outside,
}

/// A sandbox's folders, as events spell them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Places {
    /// Where the sandbox and its harnesses started.
    projects: Vec<String>,
    home: String,
    temp: String,
}

impl Places {
    /// A folder that is not given stays as it was.
    pub fn learn(&mut self, Folders { work, home, temp }: &Folders) {
        for (known, given) in [(&mut self.home, home), (&mut self.temp, temp)] {
            if given.starts_with('/') {
                known.clone_from(given);
            }
        }
        self.add_project(work);
    }

    pub fn add_project(&mut self, folder: &str) {
        let is_new = !self.projects.iter().any(|it| it == folder);
        if is_new && folder.starts_with('/') && self.projects.len() < MAX_PROJECTS {
            self.projects.push(folder.into());
        }
    }

    /// What `~` stands for in a call's text, if that is known.
    pub fn home(&self) -> Option<&str> {
        Some(self.home.as_str()).filter(|it| it.len() > 1)
    }

    /// What follows the home that a path is in, whoever's that is.
    pub fn in_home<'a>(&self, path: &'a str) -> Option<&'a str> {
        let of_user = |parent| {
            let user = path.strip_prefix(parent)?;
            Some(&user[user.find('/').unwrap_or(user.len())..])
        };
        let own = self.home().and_then(|home| rest_of(path, home));
        own.or_else(|| rest_of(path, "/root"))
            .or_else(|| PARENTS_OF_HOMES.into_iter().find_map(of_user))
    }

    /// Whether a folder is a home, or holds one.
    fn holds_home(&self, folder: &str) -> bool {
        self.in_home(folder) == Some("")
            || matches!(folder, "/" | "/home" | "/var" | "/var/home")
            || self.home().is_some_and(|home| is_at(home, folder))
    }

    /// Whether naming this folder says little of what will change, since it holds a home or a project.
    pub fn is_wide(&self, folder: &str) -> bool {
        self.holds_home(folder) || self.projects.iter().any(|it| is_at(it, folder))
    }

    /// Whether a command that starts in this folder, or changes to it, has it for its project.
    pub fn may_be_project(&self, folder: &str) -> bool {
        let is_settings = match self.in_home(folder) {
            Some(rest) => rest.starts_with("/."),
            // `/usr/src/app` and `/opt/app` are usual places for a project in a container.
            None => {
                SYSTEM.iter().any(|it| is_at(folder, it))
                    && !["/usr/src/", "/opt/", "/var/www/"].iter().any(|it| folder.starts_with(it))
            }
        };
        !is_settings && !self.holds_home(folder) && self.in_temporary(folder) != Some("")
    }

    fn in_temporary<'a>(&self, path: &'a str) -> Option<&'a str> {
        let folders = KNOWN.temporary.iter().chain(Some(&self.temp).filter(|it| it.len() > 1));
        folders.filter_map(|it| rest_of(path, it)).min_by_key(|rest| rest.len())
    }

    /// Whether a path is in a project that is narrower than a home. This is cheap enough for every read.
    pub fn is_in_project(&self, path: &str) -> bool {
        self.projects.iter().any(|it| is_at(path, it) && !self.holds_home(it))
    }

    /// `also` are the further folders that one call works in.
    pub fn locate(&self, path: &str, also: &[String]) -> (Zone, Spellings) {
        let absolute = if dotted_ends(path).any(|it| it.starts_with("..")) {
            joined("/", path)
        } else {
            path.into()
        };
        let path = absolute.as_str();
        let projects =
            self.projects.iter().chain(also).filter_map(|it| Some((it, rest_of(path, it)?)));
        let (mut narrow, mut wide) = (None, None);
        for (folder, rest) in projects {
            let outermost = if self.holds_home(folder) { &mut wide } else { &mut narrow };
            *outermost = Some(rest)
                .filter(|it| outermost.is_none_or(|known: &str| it.len() > known.len()))
                .or(*outermost);
        }
        let (home, temporary) = (self.in_home(path), self.in_temporary(path));
        // The innermost folder decides, and that leaves the shortest rest.
        let depth = |rest: Option<&str>| rest.map_or(usize::MAX, str::len);
        let mut spellings =
            Spellings { home: home.map(|rest| ["~", rest].concat()), ..Spellings::default() };
        let is_temporary = depth(temporary) < depth(narrow).min(depth(home));
        let is_settings =
            home.map_or_else(|| SYSTEM.iter().any(|it| is_at(path, it)), |it| it.starts_with("/."));
        let project = narrow.or(wide).map(|rest| [".", rest].concat());
        let (is_narrow, is_wide) = (narrow.is_some(), wide.is_some() && !is_settings);
        spellings.absolute = absolute;
        let zone = match () {
            () if is_temporary => Zone::Temporary,
            () if is_narrow => Zone::Project,
            () if KNOWN.caches.contains(&spellings) => Zone::Cache,
            () if is_wide => Zone::Project,
            () => Zone::Outside,
        };
        spellings.project = project.filter(|_| matches!(zone, Zone::Project | Zone::Outside));
        (zone, spellings)
    }

    /// Whether a program is where a call can't put one by an ordinary change.
    pub fn is_installed(&self, path: &str, also: &[String]) -> bool {
        !LINKED.iter().any(|it| is_at(path, it)) && self.locate(path, also).0 == Zone::Outside
    }
}
