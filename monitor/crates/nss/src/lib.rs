//! The host's databases of users and names, for a binary that may be linked statically.
//!
//! A static glibc would load the host's NSS modules, which belong to another glibc and can crash it. So it is kept to
//! its built-in sources, and the host's own programs are asked about users.

use std::{
    ffi::CString,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use nix::unistd::User;
use rustix::process::{Gid, Uid};

const GETENT: &str = "/usr/bin/getent";
/// The kernel's own limit.
const MAX_GROUPS: usize = 1 << 16;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub home: PathBuf,
}

/// Call this before any thread starts.
pub fn load_no_modules_if_static() {
    #[cfg(target_env = "gnu")]
    if is_static() {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                sources: *const libc::c_char,
            ) -> libc::c_int;
        }
        let databases = [c"passwd", c"group", c"initgroups", c"services", c"hosts"];
        for database in databases {
            let sources = if database == c"hosts" { c"files dns" } else { c"files" };
            // SAFETY: both are C strings, and no other thread is looking anything up.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}

/// Decided at run time, since a static build differs only in its last link.
fn is_static() -> bool {
    // SAFETY: takes a number. `AT_BASE` is where the dynamic loader is.
    unsafe { libc::getauxval(libc::AT_BASE) == 0 }
}

fn needs_getent() -> bool {
    is_static() && Path::new(GETENT).exists()
}

pub fn by_name(name: &str) -> Option<Entry> {
    let found = User::from_name(name).ok().flatten().map(entry);
    // getent takes a number for a uid.
    found.or_else(|| name.trim().parse::<i128>().is_err().then(|| from_modules(name))?)
}

pub fn by_uid(uid: Uid) -> Option<Entry> {
    let found = User::from_uid(uid.as_raw().into()).ok().flatten().map(entry);
    found.or_else(|| from_modules(&uid.to_string()))
}

fn entry(User { name, uid, gid, dir, .. }: User) -> Entry {
    let (uid, gid) = (Uid::from_raw_unchecked(uid.into()), Gid::from_raw_unchecked(gid.into()));
    Entry { name, uid, gid, home: dir }
}

fn from_modules(key: &str) -> Option<Entry> {
    needs_getent().then(|| parse_user(&getent("passwd", key).ok()?))?
}

/// The user's own group, and those that list the user.
pub fn groups(user: &Entry) -> Result<Vec<Gid>> {
    // musl's getent lacks this database, and musl has no modules to miss.
    if needs_getent()
        && let Ok(line) = getent("initgroups", &user.name)
    {
        return parse_groups(user, &line).with_context(|| format!("getent gave {line:?}"));
    }
    let (name, mut groups) = (CString::new(user.name.as_str())?, vec![0; MAX_GROUPS]);
    let mut count = MAX_GROUPS.try_into()?;
    // SAFETY: the name is a C string, and `groups` has room for `count` ids.
    let listed = unsafe {
        libc::getgrouplist(name.as_ptr(), user.gid.as_raw(), groups.as_mut_ptr(), &raw mut count)
    };
    anyhow::ensure!(listed >= 0, "the user is in more than {MAX_GROUPS} groups");
    Ok(groups.into_iter().take(count.try_into()?).map(Gid::from_raw_unchecked).collect())
}

/// Sets the ids by which this thread's access to files is judged, and gives those that it had. The kernel reports no
/// failure, so only a second call shows whether the first worked.
pub fn set_file_ids((uid, gid): (Uid, Gid)) -> (Uid, Gid) {
    // SAFETY: they take numbers.
    let (gid, uid) = unsafe { (libc::setfsgid(gid.as_raw()), libc::setfsuid(uid.as_raw())) };
    (Uid::from_raw_unchecked(uid.cast_unsigned()), Gid::from_raw_unchecked(gid.cast_unsigned()))
}

fn getent(database: &str, key: &str) -> Result<String> {
    let mut command = Command::new(GETENT);
    let output = command.args(["--", database, key]).env_clear().stdin(Stdio::null()).output()?;
    anyhow::ensure!(output.status.success(), "getent {database} failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn parse_user(text: &str) -> Option<Entry> {
    let fields: Vec<_> = text.lines().next()?.split(':').collect();
    let [name, _, uid, gid, .., home, _] = fields[..] else { return None };
    let (uid, gid) =
        (Uid::from_raw_unchecked(uid.parse().ok()?), Gid::from_raw_unchecked(gid.parse().ok()?));
    Some(Entry { name: name.into(), uid, gid, home: home.into() })
}

fn parse_groups(user: &Entry, line: &str) -> Option<Vec<Gid>> {
    let mut groups = vec![user.gid];
    for word in line.strip_prefix(&user.name)?.split_whitespace() {
        let group = Gid::from_raw_unchecked(word.parse().ok()?);
        if group != user.gid {
            groups.push(group);
        }
    }
    Some(groups)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_is_found_by_name_and_by_uid_and_an_unknown_name_is_not() {
        let root = by_uid(Uid::ROOT).unwrap();
        assert_eq!(by_name("root").as_ref(), Some(&root));
        assert!(root.home.is_absolute() && groups(&root).unwrap().contains(&Gid::ROOT));
        assert_eq!(by_name("no such user"), None);
    }

    #[test]
    fn a_directory_user_may_have_a_space_in_the_name() {
        let user = parse_user("ann 2:*:7001:7000:Ann:/home/ann:/bin/sh\n").unwrap();
        assert_eq!((user.uid.as_raw(), user.home.to_str()), (7001, Some("/home/ann")));
        let groups = parse_groups(&user, "ann 2      7000 27\n").unwrap();
        assert_eq!(groups, [Gid::from_raw(7000), Gid::from_raw(27)]);
    }
}
