//! The tightest limits of the caller's v2 cgroup and its ancestors.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path},
};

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
const UNLIMITED: u64 = 1 << 62;

/// What to write to which control file. The limits of `top` are left out, since the sandbox is below it too.
pub fn limits(top: &Path, membership: &str) -> Vec<(String, String)> {
    let own = membership.lines().find_map(|line| line.strip_prefix("0::/")).map(Path::new);
    // A caller outside this cgroup namespace has a path that begins with `..`.
    let own = own.filter(|path| !path.components().any(|part| part == Component::ParentDir));
    let own = top.join(own.unwrap_or(Path::new("")));
    let mut tightest = Tightest::default();
    for folder in own.ancestors().take_while(|folder| *folder != top) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let read = || fs::read_to_string(entry.path()).unwrap_or_default();
            tightest.take(&entry.file_name().to_string_lossy(), read);
        }
    }
    let mut settings = tightest.settings();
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

#[derive(Default)]
struct Tightest {
    amounts: BTreeMap<String, u64>,
    /// The quota and the period of `cpu.max`.
    cpu: Option<(u64, u64)>,
    /// By file, device and key.
    rates: BTreeMap<(String, String, String), u64>,
}

impl Tightest {
    /// Takes in one file of one cgroup. It is read only if it holds a limit.
    fn take(&mut self, file: &str, read: impl FnOnce() -> String) {
        let is_hugetlb = file.starts_with("hugetlb.") && file.rsplit('.').next() == Some("max");
        if AMOUNTS.contains(&file) || is_hugetlb {
            lower(&mut self.amounts, file.into(), &read());
        } else if PER_DEVICE.contains(&file) {
            for (device, rates) in read().lines().filter_map(|line| line.split_once(' ')) {
                for (key, rate) in rates.split(' ').filter_map(|it| it.split_once('=')) {
                    lower(&mut self.rates, (file.into(), device.into(), key.into()), rate);
                }
            }
        } else if file == "cpu.max"
            && let Some((quota, period)) = read().split_once(' ')
            && let (Some(quota), Some(period)) = (number(quota), number(period))
        {
            let product = |one: u64, other: u64| u128::from(one) * u128::from(other);
            if self.cpu.is_none_or(|(least, per)| product(quota, per) < product(least, period)) {
                self.cpu = Some((quota, period));
            }
        }
    }

    fn settings(self) -> Vec<(String, String)> {
        let amounts = self.amounts.into_iter().map(|(file, amount)| (file, amount.to_string()));
        let cpu = self.cpu.map(|(quota, period)| ("cpu.max".into(), format!("{quota} {period}")));
        let rates = self.rates.into_iter();
        let rates =
            rates.map(|((file, device, key), rate)| (file, format!("{device} {key}={rate}")));
        amounts.chain(cpu).chain(rates).collect()
    }
}

fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|number| *number < UNLIMITED)
}

fn lower<K: Ord>(least: &mut BTreeMap<K, u64>, key: K, text: &str) {
    if let Some(number) = number(text) {
        least.entry(key).and_modify(|it| *it = number.min(*it)).or_insert(number);
    }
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
            "hugetlb.2MB.max 2097152",
            "memory.max 4096",
            "memory.swap.max 0",
            "pids.max 100",
            "cpu.max 50000 100000",
            "io.max 8:0 rbps=10",
            "io.max 8:0 wbps=30",
            "io.max 8:16 wbps=7",
            "cpuset.cpus 2-3",
        ];
        assert_eq!(found, expected);
        assert_eq!(limits(top.path(), "0::/\n"), []);
        assert_eq!(limits(&top.path().join("slice/unit"), "0::/..\n"), []);
    }
}
