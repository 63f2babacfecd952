//! Fits a starter policy to a project: its toolchains, their registries, and caches of the sandbox's own.

mod registries;
mod settings;
mod toolchains;

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    fs::{self, DirBuilder, File},
    io::{Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sandwatch_core::{
    model::text::decode_file,
    policy::{self, Policy, Right, proxy, secrets},
};
use sandwatch_harness::{Harness, SPECS};
use sandwatch_runtime::policy_file::{of_project, open_regular, project_name, user_folder};

use self::toolchains::{Settings, Toolchain};
use crate::policy_edit::PolicyText;

const MAX_FILE_BYTES: u64 = 64 << 20;
/// These name a company's own certificate authorities.
const CERTIFICATES: [&str; 7] = [
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "GIT_SSL_CAINFO",
];

/// What `init` has found, and will write.
pub struct Setup {
    project: PathBuf,
    home: PathBuf,
    env: Vec<(OsString, OsString)>,
    harness: Option<&'static Harness>,
    policy_file: PathBuf,
    /// Holds the sandbox's own caches.
    cache: PathBuf,
    toolchains: Vec<&'static str>,
    /// Each egress entry, with what first named it.
    hosts: BTreeMap<String, String>,
    proxies: BTreeSet<String>,
    reads: BTreeSet<PathBuf>,
    caches: BTreeSet<PathBuf>,
    variables: BTreeMap<&'static str, PathBuf>,
    /// Copies of the user's settings: where each goes, its original, and its text.
    copies: Vec<(PathBuf, PathBuf, String)>,
}

fn read(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    open_regular(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(decode_file(&bytes).ok()?.into_owned())
}

impl Setup {
    pub fn survey(
        project: &Path,
        harness: Option<&'static Harness>,
        env: Vec<(OsString, OsString)>,
    ) -> Result<Self> {
        let homeless = "HOME is not an absolute path, so there is no place for the policy";
        let home = user_folder(&env, "HOME", "").context(homeless)?;
        let policy_file = of_project(project, &env).context(homeless)?;
        let cache = user_folder(&env, "XDG_CACHE_HOME", ".cache").context(homeless)?;
        let holds = |path: &Path| {
            path.starts_with(project) || path.canonicalize().is_ok_and(|it| it.starts_with(project))
        };
        ensure!(
            !holds(&home) && !holds(&policy_file),
            "{} holds your home folder or your settings, so it is no project: change to a project's folder",
            project.display()
        );
        let (toolchains, hosts, reads, caches, variables, copies) = Default::default();
        let mut setup = Self {
            cache: cache.join("sandwatch").join(project_name(project)),
            proxies: proxy::named_in(&env),
            project: project.into(),
            home,
            env,
            harness,
            policy_file,
            toolchains,
            hosts,
            reads,
            caches,
            variables,
            copies,
        };
        setup.add_cache("XDG_CACHE_HOME", "other");
        for program in
            harness.iter().flat_map(|it| [it.spec.command, "node"]).chain(["git", "make", "cc"])
        {
            setup.add_program(program);
        }
        let certificates: Vec<_> =
            CERTIFICATES.iter().filter_map(|it| setup.path(&format!("${it}"))).collect();
        setup.reads.extend(certificates);
        let folders = project_folders(project);
        for toolchain in toolchains::ALL {
            let is_used =
                |folder: &&PathBuf| toolchain.markers.iter().any(|it| folder.join(it).exists());
            let used: Vec<_> = folders.iter().filter(is_used).collect();
            if !used.is_empty() {
                setup.add_toolchain(toolchain, &used);
            }
        }
        Ok(setup)
    }

    /// npm takes its variables in either case.
    fn variable(&self, wanted: &str) -> Option<&str> {
        let found = self
            .env
            .iter()
            .find(|(name, value)| name.eq_ignore_ascii_case(wanted) && !value.is_empty());
        found?.1.to_str()
    }

    /// A path that starts with `~/` or `/`, or is a variable. None if it is missing.
    fn path(&self, written: &str) -> Option<PathBuf> {
        let path = match written.strip_prefix('$') {
            Some(name) => self.variable(name)?.into(),
            None => self.home.join(written.strip_prefix("~/").unwrap_or(written)),
        };
        Some(path).filter(|it: &PathBuf| it.is_absolute() && it.exists())
    }

    /// A path as the policy spells it.
    pub fn shown(&self, path: &Path) -> String {
        match path.strip_prefix(&self.home) {
            Ok(rest) => format!("~/{}", rest.display()),
            Err(_) => path.display().to_string(),
        }
    }

    fn add_cache(&mut self, variable: &'static str, name: &str) {
        self.caches.insert(self.cache.join(name));
        self.variables.insert(variable, self.cache.join(name));
    }

    /// Shows the installation of a program, both where PATH has it and where its links lead.
    fn add_program(&mut self, name: &str) {
        let folders = env::split_paths(self.variable("PATH").unwrap_or_default())
            .filter(|it| it.is_absolute());
        let Some(found) = folders.map(|it| it.join(name)).find(|it| it.is_file()) else { return };
        for program in found.canonicalize().into_iter().chain([found]) {
            let packages = program.ancestors().filter(|it| it.ends_with("node_modules")).last();
            let folder = packages.or(program.parent()).unwrap_or(&program);
            let holds_secrets = |it: &Path| {
                secrets::usual_places(SPECS).any(|place| self.home.join(place).starts_with(it))
            };
            let is_wide = |it: &Path| {
                self.home.starts_with(it) || self.project.starts_with(it) || holds_secrets(it)
            };
            let prefix =
                folder.parent().filter(|_| folder.ends_with("bin") || folder.ends_with("shims"));
            let shown = prefix.into_iter().chain([folder, &program]).find(|it| !is_wide(it));
            self.reads.extend(shown.map(Path::to_owned));
        }
    }

    fn add_toolchain(&mut self, toolchain: &Toolchain, folders: &[&PathBuf]) {
        self.toolchains.push(toolchain.name);
        toolchain.programs.iter().for_each(|it| self.add_program(it));
        toolchain.caches.iter().for_each(|(variable, name)| self.add_cache(variable, name));
        self.variables.extend(toolchain.values.iter().map(|(name, value)| (*name, value.into())));
        let has_no_credential =
            |path: &PathBuf| read(path).is_none_or(|it| !settings::may_hold_credential(&it));
        let reads: Vec<_> = toolchain
            .reads
            .iter()
            .filter_map(|it| self.path(it))
            .filter(has_no_credential)
            .collect();
        self.reads.extend(reads);

        let mut texts = Vec::new();
        if let Some((original, text)) = toolchain.settings.as_ref().and_then(|it| self.copy(it)) {
            texts.push((self.shown(&original), text, toolchain.settings_keys));
        }
        for naming in toolchain.namings {
            let is_users = naming.file.starts_with(['~', '/']);
            let files = if is_users {
                Vec::from_iter(self.path(naming.file))
            } else {
                folders.iter().map(|it| it.join(naming.file)).collect()
            };
            for (file, text) in files.iter().filter_map(|it| Some((it, read(it)?))) {
                let name = file
                    .strip_prefix(&self.project)
                    .map_or_else(|_| self.shown(file), |it| it.display().to_string());
                texts.push((name, text, naming.keys));
            }
        }
        let replaces = |line: &str| {
            toolchain.replacing_keys.iter().any(|it| line.trim_start().starts_with(it))
        };
        let is_replaced =
            toolchain.replacing_variables.iter().any(|it| self.variable(it).is_some())
                || texts
                    .iter()
                    .any(|(name, text, _)| !name.contains("lock") && text.lines().any(replaces));
        let mut named = Vec::new();
        for name in toolchain.replacing_variables.iter().chain(toolchain.other_variables) {
            named.extend(
                self.variable(name)
                    .into_iter()
                    .flat_map(registries::hosts_in)
                    .map(|it| (it, (*name).to_owned())),
            );
        }
        for (name, text, keys) in &texts {
            named.extend(
                registries::lines_with(text, keys)
                    .flat_map(registries::hosts_in)
                    .map(|it| (it, name.clone())),
            );
        }
        // A registry such as PyPI serves its files from a second host.
        if !is_replaced
            || named.iter().any(|(host, _)| toolchain.registry.first() == Some(&host.as_str()))
        {
            named.extend(
                toolchain
                    .registry
                    .iter()
                    .map(|it| ((*it).into(), format!("{}'s default", toolchain.name))),
            );
        }
        for (host, source) in named {
            self.hosts.entry(host).or_insert(source);
        }
    }

    /// Gives the file of the user's settings, and what the sandbox's copy of it says.
    fn copy(&mut self, settings: &Settings) -> Option<(PathBuf, String)> {
        let named = self.path(&format!("${}", settings.variable));
        let named = named.map(|it| settings.in_folder.map_or(it.clone(), |name| it.join(name)));
        let original = named.or_else(|| settings.usual.iter().find_map(|it| self.path(it)))?;
        let text = settings.format.copy(&read(&original)?)?;
        self.proxies.extend(settings.format.proxies(&text).flat_map(proxy::entries_of_proxy));
        let authorities: Vec<_> =
            settings.format.authorities(&text).filter_map(|it| self.path(it)).collect();
        self.reads.extend(authorities.into_iter().filter(|it| it.is_file()));
        let copy = if let Some(name) = settings.in_folder {
            self.variables.get(settings.variable)?.join(name)
        } else {
            let name = original.file_name()?.to_string_lossy().trim_start_matches('.').to_owned();
            let copy = self.policy_file.with_file_name(name);
            self.reads.insert(copy.clone());
            self.variables.insert(settings.variable, copy.clone());
            copy
        };
        self.copies.push((copy, original.clone(), text.clone()));
        Some((original, text))
    }

    fn starter(&self) -> &'static str {
        self.harness.map_or(SPECS.generic_starter, |it| it.spec.starter)
    }

    fn parse(&self, text: &str) -> Result<Policy> {
        let name = self.policy_file.to_string_lossy();
        Ok(Policy::parse(
            &policy::source(&name, text.as_bytes(), &self.project, &self.env)?,
            SPECS,
        )?)
    }

    /// What the starter does not show already.
    fn new_reads(&self) -> Vec<String> {
        let starter = self.parse(self.starter()).ok();
        let is_hidden = |path: &&PathBuf| {
            starter.as_ref().is_none_or(|it| it.files().right(path) == Right::Deny)
        };
        let mut reads: Vec<_> = self.reads.iter().filter(is_hidden).collect();
        reads.dedup_by(|later, earlier| later.starts_with(earlier));
        reads.into_iter().map(|it| self.shown(it)).collect()
    }

    fn text(&self) -> Result<String> {
        // The starter's first lines say how to pass it to `run`, and others offer example registries.
        let is_kept = |line: &&str| !line.starts_with("#allow = ");
        let lines = self.starter().lines().skip_while(|it| it.starts_with('#')).filter(is_kept);
        let lines = lines.map(|it| {
            if it.starts_with("# Tools have no network") {
                "# What tools may reach. To add a host: sandwatch allow --save HOST"
            } else {
                it
            }
        });
        let heading = format!(
            "# The policy of the project in {:?}. What it does not allow is denied.",
            self.project.display().to_string()
        );
        let mut policy = PolicyText::parse(
            &[heading.as_str()].into_iter().chain(lines).chain([""]).collect::<Vec<_>>().join("\n"),
        )?;
        let lists = [
            (["egress"], "allow", self.hosts.keys().chain(&self.proxies).cloned().collect()),
            (["egress"], "proxies", self.proxies.iter().cloned().collect()),
            (["files"], "read", self.new_reads()),
            (["files"], "write", self.caches.iter().map(|it| self.shown(it) + "/").collect()),
        ];
        for (table, key, items) in lists {
            items.into_iter().try_for_each(|it| policy.push(&table, key, it))?;
        }
        let set = policy.table(&["env", "set"])?;
        for (name, path) in &self.variables {
            set.insert(name, toml_edit::value(self.shown(path)));
        }
        Ok(policy.text())
    }

    pub fn write(&self, replaces: bool) -> Result<()> {
        let (text, name) = (self.text()?, self.shown(&self.policy_file));
        self.parse(&text)?;
        ensure!(
            replaces || self.policy_file.symlink_metadata().is_err(),
            "this project has a policy already, {name}: edit that, or replace it with --force"
        );
        let copies = self.copies.iter().map(|(path, _, text)| (path, text));
        for (path, text) in copies.chain([(&self.policy_file, &text)]) {
            let write = || {
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(path.parent().unwrap_or(path))?;
                // In a cache, an earlier sandbox may have left a link.
                let _ = fs::remove_file(path);
                File::create_new(path)?.write_all(text.as_bytes())
            };
            write().with_context(|| format!("can't write {}", path.display()))?;
        }
        Ok(())
    }

    /// What was found, as labels and facts.
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let or_none = |list: String| if list.is_empty() { "none".into() } else { list };
        let mut rows = vec![
            ("project", self.shown(&self.project)),
            (
                "harness",
                self.harness
                    .map_or("any; put its model's host in [harness] egress", |it| it.spec.title)
                    .into(),
            ),
        ];
        rows.push(("toolchains", or_none(self.toolchains.join(", "))));
        rows.extend(
            self.hosts.iter().map(|(host, source)| ("host", format!("{host}, from {source}"))),
        );
        rows.extend(self.proxies.iter().map(|it| ("proxy", format!("{it}, for those hosts only"))));
        let is_copy =
            |path: &String| self.copies.iter().any(|(copy, ..)| self.shown(copy) == *path);
        rows.extend(
            self.new_reads().into_iter().filter(|it| !is_copy(it)).map(|it| ("read-only", it)),
        );
        let copied = self.copies.iter().map(|(_, original, _)| self.shown(original));
        rows.extend(
            copied.map(|it| {
                ("settings", format!("a copy of {it}, without its tokens and passwords"))
            }),
        );
        rows.push(("caches", format!("its own, in {}", self.shown(&self.cache))));
        rows.push(("policy", self.shown(&self.policy_file)));
        rows
    }
}

/// The project's folder, and those directly in it, where a repository of several languages has their projects.
fn project_folders(project: &Path) -> Vec<PathBuf> {
    const INSTALLED: [&str; 3] = ["node_modules", "target", "vendor"];
    let is_own = |it: &fs::DirEntry| {
        let name = it.file_name().to_string_lossy().into_owned();
        it.file_type().is_ok_and(|it| it.is_dir())
            && !name.starts_with('.')
            && !INSTALLED.contains(&name.as_str())
    };
    let inner: BTreeSet<_> = fs::read_dir(project)
        .into_iter()
        .flatten()
        .flatten()
        .filter(is_own)
        .map(|it| it.path())
        .collect();
    [project.to_owned()].into_iter().chain(inner).collect()
}
