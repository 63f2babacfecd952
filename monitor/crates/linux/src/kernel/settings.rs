//! How the running kernel was built and booted, as far as the choice of a file sensor depends on it.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags, openat},
    mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen},
    system::uname,
};

/// These security modules deny no open at the hook that the sensor is on.
const NEVER_DENY_OPENS: [&str; 3] = ["ipe", "ima", "evm"];

/// The active security modules, in the order in which they are asked.
pub(super) struct Modules(String);

impl Modules {
    pub fn active() -> io::Result<Self> {
        read_in("securityfs", "/sys/kernel/security", "lsm").map(Self)
    }

    fn starting_at_bpf(&self) -> impl Iterator<Item = &str> {
        self.0.trim().split(',').skip_while(|name| *name != "bpf")
    }

    pub fn has_bpf(&self) -> bool {
        self.starting_at_bpf().next().is_some()
    }

    pub fn may_deny_after_bpf(&self) -> bool {
        self.starting_at_bpf().skip(1).any(|name| !NEVER_DENY_OPENS.contains(&name))
    }
}

/// With ftrace off, programs on security hooks and functions stay attached, and never run.
pub fn is_ftrace_off() -> bool {
    fs::read_to_string("/proc/sys/kernel/ftrace_enabled").is_ok_and(|value| value.trim() == "0")
}

/// Whether the kernel is known never to preempt its own code.
pub(super) fn never_preempts() -> bool {
    let system = uname();
    let version = system.version().to_string_lossy();
    if !version.contains("PREEMPT_DYNAMIC") {
        return !version.contains("PREEMPT");
    }
    let release = system.release().to_string_lossy();
    let mode = read_in("debugfs", "/sys/kernel/debug", "sched/preempt")
        .ok()
        .and_then(|it| current_mode(&it));
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let mode = mode.or_else(|| {
        asked_mode(&release, &read("/proc/cmdline"), &read(&format!("/boot/config-{release}")))
    });
    matches!(mode.as_deref(), Some("none" | "voluntary"))
}

/// For where lockdown has closed debugfs. Since 7.0 the kernel may have only modes that preempt, and then takes no
/// notice of an option for another.
fn asked_mode(release: &str, options: &str, config: &str) -> Option<String> {
    release.split('.').next()?.parse::<u32>().ok().filter(|major| *major < 7)?;
    booted_mode(options).or_else(|| built_mode(config))
}

fn current_mode(modes: &str) -> Option<String> {
    Some(modes.split_once('(')?.1.split_once(')')?.0.into())
}

fn booted_mode(options: &str) -> Option<String> {
    options.split_whitespace().rev().find_map(|it| it.strip_prefix("preempt=")).map(Into::into)
}

fn built_mode(config: &str) -> Option<String> {
    let is_set =
        |mode: &&str| config.contains(&format!("\nCONFIG_PREEMPT_{}=y", mode.to_uppercase()));
    ["none", "voluntary"].into_iter().find(is_set).map(Into::into)
}

/// Reads a file of one of the kernel's file systems, mounted or not.
fn read_in(kind: &str, usual_place: &str, name: &str) -> io::Result<String> {
    fs::read_to_string(Path::new(usual_place).join(name)).or_else(|_| {
        // This mount is in no namespace, and ends with its descriptor.
        let system = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&system)?;
        let root = fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
        let file = openat(root, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        io::read_to_string(File::from(file))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_module_after_bpf_that_checks_opens_can_undo_one() {
        for (list, has_bpf, may_deny) in [
            ("landlock,apparmor,bpf,ipe,ima,evm\n", true, false),
            ("yama,selinux,bpf,landlock,ima", true, true),
            ("landlock,yama,apparmor", false, false),
        ] {
            let modules = Modules(list.into());
            assert_eq!(
                (modules.has_bpf(), modules.may_deny_after_bpf()),
                (has_bpf, may_deny),
                "{list}"
            );
        }
    }

    #[test]
    fn the_preemption_mode_is_read_from_each_place() {
        assert_eq!(current_mode("none (voluntary) full lazy\n").unwrap(), "voluntary");
        assert_eq!(booted_mode("preempt=none ro preempt=full\n").unwrap(), "full");
        assert_eq!(booted_mode("ro quiet\n"), None);
        assert_eq!(asked_mode("6.12.0-1", "preempt=voluntary", "").unwrap(), "voluntary");
        assert_eq!(asked_mode("7.0.1", "preempt=voluntary", ""), None);
        let config = "#\nCONFIG_PREEMPT_VOLUNTARY_BUILD=y\n# CONFIG_PREEMPT_NONE is not set\nCONFIG_PREEMPT=y\n";
        assert_eq!(built_mode(config), None);
        assert_eq!(built_mode("#\nCONFIG_PREEMPT_NONE=y\n").unwrap(), "none");
    }
}
