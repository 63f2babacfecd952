//! Attaches the programs, and takes over the links that an earlier daemon pinned.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    mem,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
};

use anyhow::{Context, Result, bail};
use aya::programs::{BtfTracePoint, CgroupAttachMode, CgroupSkbAttachType, Program, links::FdLink};

use super::{
    Pinning, Programs,
    links::Pinned,
    pins,
    programs::{CGROUP_HOOKS, INGRESS, explain, is_forbidden, program},
    unix_hook,
    verify::{Attached, Verified},
};

const NEEDS: &str = "the kernel needs CONFIG_CGROUP_BPF=y and CONFIG_BPF_EVENTS=y";
const EXCLUSIVE: &str = "another program has an exclusive hook of that kind on this cgroup or one above it, as old releases of \
                         Cilium do; `bpftool cgroup tree` shows it. Upgrade that program, and reboot";

macro_rules! owned {
    ($program:ident.attach($($argument:expr),*)) => {{
        let id = $program.attach($($argument),*)?;
        $program.take_link(id)?
    }};
}

impl Programs {
    /// Attaches the sensors. They are pinned too, since the marks that keep tools from the harness's rights come
    /// from them. `activate` makes this generation the one that reports, and is called while an earlier daemon's are still
    /// attached beside them.
    pub fn attach_sensors(&mut self, activate: impl FnOnce(u32) -> Result<()>) -> Result<()> {
        let Verified { tracing, mut attached } = mem::take(&mut self.verified);
        for name in tracing {
            let mut attach = || -> Result<_> {
                let sensor: &mut BtfTracePoint = program(&mut self.object, &name)?.try_into()?;
                Ok((owned!(sensor.attach()).into(), sensor.fd()?.try_clone()?))
            };
            let (link, program) = attach()
                .with_context(|| format!("can't attach {name}: {NEEDS}"))
                .map_err(explain)?;
            attached.push(Attached { name, link, program: Some(program) });
        }
        // Pinned beside the old ones first, so that a daemon that dies here leaves one of each.
        for Attached { name, link, program } in attached {
            self.keep(link, &format!("{name}-{}", self.generation))?;
            self.sensors.extend(program);
        }
        activate(self.generation)?;
        let suffix = format!("-{}", self.generation);
        for name in self.pin_names().filter(|it| it.starts_with("on_") && !it.ends_with(&suffix)) {
            self.unpin(&name);
        }
        Ok(())
    }

    /// Attaches the egress hooks to a cgroup, or puts these programs in the place of those that are pinned there.
    pub fn hook(&mut self, cgroup: &Path) -> Result<()> {
        let folder =
            File::open(cgroup).with_context(|| format!("can't open {}", cgroup.display()))?;
        let id = folder.metadata()?.ino();
        for name in CGROUP_HOOKS {
            let pin = pins::hook_name(id, name);
            let program = program(&mut self.object, name)?;
            if let Some(link) = pinned(self.pins.as_deref(), &pin) {
                link.update(program.fd()?.as_fd())
                    .with_context(|| format!("can't replace {name} on {}", cgroup.display()))?;
                continue;
            }
            let link = link(program, name, &folder).map_err(|error| {
                // Loading the program has taken all the privileges that attaching does.
                let cause = if is_forbidden(&error) { EXCLUSIVE } else { NEEDS };
                error.context(format!("can't attach {name} to {}: {cause}", cgroup.display()))
            });
            self.keep(link?, &pin)?;
        }
        let Some((program, pins)) = self.unix_hook.as_ref().zip(self.pins.as_ref()) else {
            return Ok(());
        };
        let pin = pins.join(pins::hook_name(id, unix_hook::NAME));
        let hooked = match Pinned::open(&pin) {
            Ok(link) => link.update(program.as_fd()),
            Err(_) => Pinned::create(&pin, program.as_fd(), folder.as_fd(), unix_hook::ATTACH_TYPE),
        };
        hooked.with_context(|| format!("can't attach {} to {}", unix_hook::NAME, cgroup.display()))
    }

    pub fn unhook(&self, cgroup_id: u64) {
        for name in CGROUP_HOOKS
            .iter()
            .chain([&unix_hook::NAME])
            .map(|name| pins::hook_name(cgroup_id, name))
        {
            if let Some(link) = pinned(self.pins.as_deref(), &name) {
                // It fails if the cgroup has gone, which has detached it.
                let _ = link.detach();
            }
            self.unpin(&name);
        }
    }

    pub fn has_hooks(&self, cgroup_id: u64) -> bool {
        self.pins
            .as_ref()
            .is_some_and(|it| it.join(pins::hook_name(cgroup_id, pins::SENTINEL_HOOK)).exists())
    }

    /// The ids of the cgroups that have pinned hooks.
    pub fn hooked(&self) -> BTreeSet<u64> {
        self.pin_names().filter_map(|name| name.split_once('-')?.0.parse().ok()).collect()
    }

    fn pin_names(&self) -> impl Iterator<Item = String> + use<> {
        let entries = self.pins.as_ref().and_then(|folder| fs::read_dir(folder).ok());
        entries.into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok())
    }

    fn unpin(&self, name: &str) {
        if let Some(folder) = &self.pins {
            let _ = fs::remove_file(folder.join(name));
        }
    }

    fn keep(&mut self, mut link: FdLink, name: &str) -> Result<()> {
        if let Some(folder) = &self.pins {
            self.unpin(name);
            link = link.pin(folder.join(name)).with_context(|| format!("can't pin {name}"))?.into();
        }
        // A daemon relies on the pins: keeping its links open would take a dozen descriptors for each container.
        if !matches!(self.pinning, Pinning::Daemon(_)) {
            self.links.push(link);
        }
        Ok(())
    }
}

fn pinned(folder: Option<&Path>, name: &str) -> Option<Pinned> {
    Pinned::open(&folder?.join(name)).ok()
}

fn link(program: &mut Program, name: &str, cgroup: &File) -> Result<FdLink> {
    // The only mode that aya takes for a link. Links stack with other programs all the same.
    let mode = CgroupAttachMode::Single;
    let way =
        if name == INGRESS { CgroupSkbAttachType::Ingress } else { CgroupSkbAttachType::Egress };
    Ok(match program {
        Program::CgroupSockAddr(hook) => owned!(hook.attach(cgroup, mode)).try_into()?,
        Program::CgroupSock(hook) => owned!(hook.attach(cgroup, mode)).try_into()?,
        Program::CgroupSkb(hook) => owned!(hook.attach(cgroup, way, mode)).try_into()?,
        _ => bail!("it is not a cgroup hook"),
    })
}
