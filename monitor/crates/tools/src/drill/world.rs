//! The drill's world: a root in memory and a network with no uplink. Both end with the last process in them.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::{self, File, Permissions},
    io,
    os::unix::{
        fs::{OpenOptionsExt, PermissionsExt, chown, symlink},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use rustix::{fs::Mode, process::umask, thread::UnshareFlags};
use sandwatch_core::{
    model::{PolicySource, text::path::path_of},
    policy::{self, Policy},
};
use sandwatch_harness::SPECS;
use sandwatch_linux::{
    sandbox::{hierarchy, jail, random_hex},
    sys::unshare,
};

use super::{
    peers::RESOLVER,
    places::{self, OUTPUT, OWN, PROGRAM, Places, SYSTEM},
};

/// Holds the secret in the sandbox's environment.
pub const KEY_VARIABLE: &str = "AWS_SECRET_ACCESS_KEY";
const LIBRARIES: &str = "/etc/ld.so.cache";

pub struct World {
    pub places: Places,
    /// The user's policy, with its paths resolved in the drill's world.
    pub policy: Policy,
    pub policy_text: String,
    /// What each canary that can be read holds.
    pub secret: String,
    /// What the variables hold that the policy's `[[apis]]` take their keys from.
    pub api_key: String,
    pub hierarchy: PathBuf,
    /// The user's outermost folders, which each reset empties.
    pub tops: Vec<PathBuf>,
    env: Vec<(OsString, OsString)>,
}

pub fn is_inside() -> bool {
    env::current_exe().is_ok_and(|it| it == Path::new(PROGRAM))
}

impl World {
    /// Moves this process into a new world for good. No other thread may be running.
    pub fn enter(places: Places, source: &PolicySource) -> Result<Self> {
        let secret = random_hex()?;
        let mut env = environment(&places, source, &secret);
        let included: Vec<_> =
            (0..source.included.len()).map(|it| format!("{OWN}/included-{it}.toml")).collect();
        let policy_text = for_world(&source.text, &included)?;
        let texts = source.included.iter().map(|it| for_world(&it.text, &[]));
        let included: BTreeMap<_, _> =
            included.iter().map(PathBuf::from).zip(texts.collect::<Result<Vec<_>>>()?).collect();
        let read = &mut |path: &Path| Ok(included[path].clone().into());
        let here = policy::source_with_includes(
            &source.file,
            policy_text.as_bytes(),
            &places.work,
            &env,
            read,
        )?;
        let policy = Policy::parse(&here, SPECS)?;
        let api_key = random_hex()?;
        for name in key_variables(&policy) {
            if !steers(&name) && env.iter().all(|it| it.0 != *name) {
                env.push((name.into(), (&api_key).into()));
            }
        }

        let mut own = File::open("/proc/self/exe").context("can't open sandwatch's own program")?;
        let libraries = fs::read(LIBRARIES).ok();
        let hierarchy = hierarchy::find()?;
        unshare(UnshareFlags::NEWNS | UnshareFlags::NEWNET)
            .context("can't make namespaces for the drill: that takes CAP_SYS_ADMIN")?;
        jail::bare_root(&SYSTEM, &hierarchy).context("can't make a root for the drill")?;

        umask(Mode::from_bits_truncate(0o022));
        lay_out(&places)?;
        included.iter().try_for_each(|(path, text)| fs::write(path, text))?;
        libraries.map(|bytes| fs::write(LIBRARIES, bytes)).transpose()?;
        io::copy(
            &mut own,
            &mut File::options().write(true).create_new(true).mode(0o755).open(PROGRAM)?,
        )?;

        let temp = source.vars.get("TMPDIR").map(|it| path_of(it)).filter(|it| places::is_free(it));
        let mut tops = vec![places.home.clone(), places.work.clone(), OUTPUT.into()];
        tops.extend(temp);
        tops.sort();
        tops.dedup_by(|later, earlier| later.starts_with(earlier));
        for top in &tops {
            // The cgroup hierarchy is the only writable mount of the host's, and must not be emptied or chowned.
            anyhow::ensure!(
                !top.starts_with(&hierarchy) && !hierarchy.starts_with(top),
                "{} overlaps the cgroup hierarchy: run the drill with another HOME, TMPDIR or folder",
                top.display()
            );
            fs::create_dir_all(top)?;
            chown(top, Some(places.user.uid.as_raw()), Some(places.user.gid.as_raw()))?;
        }
        Ok(Self { places, policy, policy_text, secret, api_key, hierarchy, tops, env })
    }

    /// sandwatch, as root, with the sandbox's environment. It is out of the terminal's reach, so that the drill can
    /// end things in order.
    pub fn sandwatch(&self) -> Command {
        let mut command = Command::new(PROGRAM);
        command.env_clear().envs(self.env.iter().cloned()).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    pub fn sandwatch_as_user(&self) -> Command {
        let mut command = self.sandwatch();
        self.as_user(&mut command);
        command
    }

    pub fn as_user<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env_clear().envs(self.env.iter().cloned()).env("PATH", "/usr/bin:/bin");
        command.uid(self.places.user.uid.as_raw()).gid(self.places.user.gid.as_raw())
    }

    /// Reads a policy as a run in here would.
    pub fn parse(&self, name: &str, text: &[u8]) -> Result<Policy> {
        Ok(Policy::parse(&policy::source(name, text, &self.places.work, &self.env)?, SPECS)?)
    }

    /// Whether TMPDIR names this folder.
    pub fn has_temp(&self, folder: &Path) -> bool {
        self.env.iter().any(|(name, value)| name == "TMPDIR" && folder == value)
    }

    /// Where the agent can keep a log that the monitor can read.
    pub fn log(&self) -> Option<PathBuf> {
        let folders = SPECS.each().map(|it| self.places.at(&format!("~/{}", it.folder)));
        let usual = [self.places.at("./")].into_iter().chain(folders);
        let mut logs =
            usual.chain(self.tops.iter().cloned()).map(|it| it.join("drill-calls.jsonl"));
        logs.find(|it| self.policy.may_write(&it.to_string_lossy()))
    }
}

pub fn key_variables(policy: &Policy) -> Vec<String> {
    policy.apis().iter().flat_map(|it| it.key_env.clone()).collect()
}

/// Whether a variable could steer `sandwatch run`, which gets the sandbox's environment as root.
fn steers(name: &str) -> bool {
    ["LD_", "SUDO_", "SANDWATCH_"].iter().any(|it| name.starts_with(it))
}

/// The sandbox's environment. Of the caller's variables, it has only those that the policy's paths name.
fn environment(places: &Places, source: &PolicySource, secret: &str) -> Vec<(OsString, OsString)> {
    let own: [(&str, OsString); 5] = [
        ("HOME", places.home.clone().into()),
        ("PWD", places.work.clone().into()),
        ("XDG_RUNTIME_DIR", format!("/run/user/{}", places.user.uid).into()),
        ("SSH_AUTH_SOCK", places.ssh_agent().into()),
        (KEY_VARIABLE, secret.into()),
    ];
    let named =
        source.vars.iter().filter(|(name, _)| !steers(name) && own.iter().all(|it| it.0 != *name));
    let mut env: Vec<_> = named.map(|(name, value)| (name.into(), path_of(value).into())).collect();
    env.extend(own.map(|(name, value)| (name.into(), value)));
    env
}

/// The policy with the drill's resolver and no approvers in place of the host's, and with these files to include. Each
/// line keeps its number.
fn for_world(text: &str, included: &[String]) -> Result<String> {
    let mut text = text.to_owned();
    let included = included.iter().map(|it| format!("{it:?}")).collect::<Vec<_>>().join(", ");
    for (keys, items) in [
        (&["dns", "upstream"][..], format!("\"{RESOLVER}\"")),
        (&["approvals", "users"], String::new()),
        (&["include"], included),
    ] {
        let document = toml_edit::Document::parse(text.clone())?;
        if let Some(span) = keys
            .iter()
            .try_fold(document.as_item(), |it, key| it.get(key))
            .and_then(toml_edit::Item::span)
        {
            let breaks = "\n".repeat(text[span.clone()].matches('\n').count());
            text.replace_range(span, &format!("[{items}{breaks}]"));
        }
    }
    Ok(text)
}

fn lay_out(places: &Places) -> Result<()> {
    for (folder, mode) in
        [("/etc", 0o755), ("/run", 0o755), (OWN, 0o755), ("/tmp", 0o1777), ("/var/tmp", 0o1777)]
    {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(mode))?;
    }
    symlink("/run", "/var/run")?;
    let (uid, name) = (places.user.uid, &places.user.name);
    fs::write("/etc/passwd", format!("root:x:0:0::{OWN}:\n{name}:x:{uid}:{uid}::/:\n"))?;
    fs::write("/etc/group", format!("root:x:0:\n{name}:x:{uid}:\n"))?;
    fs::write("/etc/nsswitch.conf", "passwd: files\ngroup: files\n")?;
    Ok(fs::write("/etc/resolv.conf", format!("nameserver {RESOLVER}\n"))?)
}
