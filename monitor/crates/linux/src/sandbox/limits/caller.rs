//! The tightest limits of the caller's v2 cgroup and its ancestors.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path},
};

use crate::sandbox::entries;

/// The control files that hold one number, or `max`. Those of hugetlb are named after page sizes.
const AMOUNTS: &[&str] = &[
    "pids.max",
    "memory.max",
    "memory.high",
    "memory.swap.max",
    "memory.swap.high",
    "memory.zswap.max",
];
/// The control files that hold a line for each device, as in `8:0 rbps=1024 wbps=max`.
const PER_DEVICE: &[&str] = &["io.max", "rdma.max"];
const CPU_SETS: &[&str] = &["cpuset.cpus", "cpuset.mems"];
/// hugetlb may show a number near 2^63 in place of `max`.
const UNLIMITED: u128 = 1 << 62;

/// What to write to which control file. The limits of `top` are left out, since the sandbox is below it too.
pub fn limits(top: &Path, membership: &str) -> Vec<(String, String)> {
    let own = membership.lines().find_map(|line| line.strip_prefix("0::/")).map(Path::new);
    // A caller outside this cgroup namespace has a path that begins with `..`.
    let own = own.filter(|path| !path.components().any(|part| part == Component::ParentDir));
    let own = top.join(own.unwrap_or(Path::new("")));
    let mut tightest = BTreeMap::<_, Limit>::new();
    for entry in own.ancestors().take_while(|folder| *folder != top).flat_map(entries) {
        let file = entry.file_name().to_string_lossy().into_owned();
        let read = || fs::read_to_string(entry.path()).unwrap_or_default();
        for (key, limit) in parse(&file, read) {
            let key = (file.clone(), key);
            if tightest.get(&key).is_none_or(|it| limit.amount * it.per < it.amount * limit.per) {
                tightest.insert(key, limit);
            }
        }
    }
    let mut settings: Vec<_> =
        tightest.into_iter().map(|((file, key), limit)| (file, key + &limit.text)).collect();
    for file in CPU_SETS {
        let effective =
            |folder: &Path| fs::read_to_string(folder.join(format!("{file}.effective")));
        let nearest = own.ancestors().find_map(|folder| effective(folder).ok());
        if let Some(set) = nearest.filter(|set| effective(top).is_ok_and(|all| all != *set)) {
            settings.push(((*file).into(), set.trim().into()));
        }
    }
    settings
}

/// A number, or the quota and the period of `cpu.max`.
struct Limit {
    amount: u128,
    per: u128,
    text: String,
}

/// The limits in a control file, each with the key that is written before it. No other kind of file is read.
fn parse(file: &str, read: impl FnOnce() -> String) -> Vec<(String, Limit)> {
    let limit = |key: String, text: &str| {
        let text = text.trim();
        let (amount, per) = text.split_once(' ').unwrap_or((text, "1"));
        let number = |it: &str| it.parse().ok().filter(|number| *number < UNLIMITED);
        Some((key, Limit { amount: number(amount)?, per: number(per)?, text: text.into() }))
    };
    let is_hugetlb = file.starts_with("hugetlb.") && file.rsplit('.').next() == Some("max");
    let mut limits = Vec::new();
    if AMOUNTS.contains(&file) || file == "cpu.max" || is_hugetlb {
        limits.extend(limit(String::new(), &read()));
    } else if PER_DEVICE.contains(&file) {
        for (device, rates) in read().lines().filter_map(|line| line.split_once(' ')) {
            let rates = rates.split(' ').filter_map(|it| it.split_once('='));
            limits.extend(rates.filter_map(|(key, rate)| limit(format!("{device} {key}="), rate)));
        }
    }
    limits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_comes_from_the_ancestor_where_it_is_tightest() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("slice/unit")).unwrap();
        for (file, text) in [
            ("pids.max", "5"),
            ("cpuset.cpus.effective", "0-7"),
            ("cpuset.mems.effective", "0"),
            ("slice/pids.max", "100"),
            ("slice/memory.max", "max"),
            ("slice/memory.swap.max", "0"),
            ("slice/cpu.max", "50000 100000"),
            ("slice/cpuset.cpus.effective", "2-3"),
            ("slice/cpuset.mems.effective", "0"),
            ("slice/io.max", "8:0 rbps=10 wbps=max\n8:16 rbps=max wbps=7"),
            ("slice/hugetlb.1GB.max", "9223372036854771712"),
            ("slice/unit/pids.max", "200"),
            ("slice/unit/pids.current", "3"),
            ("slice/unit/memory.max", "4096"),
            ("slice/unit/cpu.max", "10000 10000"),
            ("slice/unit/io.max", "8:0 rbps=20 wbps=30"),
            ("slice/unit/hugetlb.2MB.max", "2097152"),
        ] {
            fs::write(top.path().join(file), format!("{text}\n")).unwrap();
        }
        let found = limits(top.path(), "1:cpu:/other\n0::/slice/unit\n");
        let found: Vec<_> = found.iter().map(|(file, value)| format!("{file} {value}")).collect();
        let expected = [
            "cpu.max 50000 100000",
            "hugetlb.2MB.max 2097152",
            "io.max 8:0 rbps=10",
            "io.max 8:0 wbps=30",
            "io.max 8:16 wbps=7",
            "memory.max 4096",
            "memory.swap.max 0",
            "pids.max 100",
            "cpuset.cpus 2-3",
        ];
        assert_eq!(found, expected);
        assert_eq!(limits(top.path(), "0::/\n"), []);
        assert_eq!(limits(&top.path().join("slice/unit"), "0::/..\n"), []);
    }
}
