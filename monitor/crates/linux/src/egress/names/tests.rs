use std::{collections::BTreeMap, sync::Mutex};

use sandwatch_core::model::PolicySource;

use super::{answers::MAX_NAMES_PER_ADDRESS, *};

const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Default)]
struct Map(Arc<Mutex<BTreeMap<(u32, IpAddr), Grants>>>);

impl Store for Map {
    fn abbreviate(&self, _: IpAddr, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    fn set(&self, table: u32, addr: IpAddr, grants: Grants) -> Result<()> {
        self.0.lock().unwrap().insert((table, addr), grants);
        Ok(())
    }

    fn remove(&self, table: u32, addr: IpAddr) -> Result<()> {
        self.0.lock().unwrap().remove(&(table, addr)).unwrap();
        Ok(())
    }
}

impl Map {
    /// Each grant as `table address:port second`.
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for ((table, addr), slots) in &*self.0.lock().unwrap() {
            for slot in slots.iter().filter(|slot| slot.effect != 0) {
                lines.push(format!("{table} {addr}:{} {}", slot.first_port, slot.expires / SECOND));
            }
        }
        lines
    }
}

fn policy(allow: &[&str]) -> Arc<Policy> {
    let text = format!("version = 1\n[egress]\nallow = {allow:?}\n[dns]\ngrace = 5\n");
    Arc::new(
        Policy::parse(
            &PolicySource { text, ..PolicySource::default() },
            sandwatch_core::harness::Specs::default(),
        )
        .unwrap(),
    )
}

/// With room for two addresses.
fn names(allow: &[&str]) -> (Names, Map) {
    let map = Map::default();
    (Names::new(map.clone(), &Rules { table: 1, policy: Some(policy(allow)) }, 2), map)
}

fn host(number: u8) -> IpAddr {
    [192, 0, 2, number].into()
}

fn learn(names: &mut Names, name: &str, number: u8, ttl: u64, at: u64) -> Result<()> {
    names.learn(name, &[(host(number), Duration::from_secs(ttl))], (1, 1), at * SECOND)
}

#[test]
fn a_grant_lasts_for_the_ttl_and_the_grace_and_is_never_cut_short() {
    let (mut names, map) = names(&["example.com:443"]);
    learn(&mut names, "example.com", 1, 60, 100).unwrap();
    learn(&mut names, "example.com", 1, 1, 101).unwrap();
    learn(&mut names, "example.net", 2, 60, 100).unwrap();
    assert_eq!(map.lines(), ["1 192.0.2.1:443 165"]);
    assert_eq!(names.name_of(host(2), 443, 0, 0).as_deref(), Some("example.net"));
}

#[test]
fn a_full_map_gives_up_only_expired_grants_and_the_oldest_first() {
    let (mut names, map) = names(&["example.com:443"]);
    learn(&mut names, "example.com", 1, 20, 0).unwrap();
    learn(&mut names, "example.com", 2, 10, 0).unwrap();
    let error = learn(&mut names, "example.com", 3, 10, 14).unwrap_err();
    assert!(error.to_string().contains("the grant map is full"), "{error}");
    learn(&mut names, "example.com", 3, 10, 100).unwrap();
    assert_eq!(map.lines(), ["1 192.0.2.1:443 25", "1 192.0.2.3:443 115"]);
}

#[test]
fn a_full_address_gives_up_only_an_expired_slot() {
    let allow: Vec<_> = (1..=9).map(|n| format!("n{n}.example.com:{n}")).collect();
    let (mut names, map) = names(&allow.iter().map(String::as_str).collect::<Vec<_>>());
    for n in 1..=8 {
        learn(&mut names, &format!("n{n}.example.com"), 1, n, 0).unwrap();
    }
    assert!(learn(&mut names, "n9.example.com", 1, 1, 0).unwrap_err().is::<Full>());
    learn(&mut names, "n9.example.com", 1, 1, 100).unwrap();
    let lines = map.lines();
    assert_eq!([&lines[0], &lines[7]], ["1 192.0.2.1:2 7", "1 192.0.2.1:9 106"]);
}

#[test]
fn both_tables_are_whole_at_the_flip_and_a_failed_one_changes_nothing() {
    let (mut names, map) = names(&["example.com:443"]);
    learn(&mut names, "example.com", 1, 10, 0).unwrap();
    learn(&mut names, "example.net", 2, 10, 0).unwrap();
    let next = policy(&["example.net:22"]);
    names.reload(Some(Arc::clone(&next)), 2, || anyhow::bail!("no")).unwrap_err();
    assert_eq!(map.lines(), ["1 192.0.2.1:443 15"]);
    assert!(!Arc::ptr_eq(names.policy.as_ref().unwrap(), &next));
    let flip = || {
        assert_eq!(map.lines(), ["1 192.0.2.1:443 15", "3 192.0.2.2:22 15"]);
        Ok(())
    };
    names.reload(Some(next), 3, flip).unwrap();
    assert_eq!(map.lines(), ["3 192.0.2.2:22 15"]);
}

#[test]
fn a_crowd_of_names_on_one_address_does_not_push_out_one_that_backs_a_grant() {
    let allow = ["git.example.net:22", "*.example.com:443"];
    let (mut names, map) = names(&allow);
    learn(&mut names, "git.example.net", 1, 10, 0).unwrap();
    for n in 1..=300 {
        learn(&mut names, &format!("n{n}.example.com"), 1, 10, n).unwrap();
    }
    assert_eq!(names.cache.of(host(1)).len(), MAX_NAMES_PER_ADDRESS);
    names.reload(Some(policy(&allow)), 2, || Ok(())).unwrap();
    assert_eq!(map.lines(), ["2 192.0.2.1:443 315", "2 192.0.2.1:22 15"]);
}

#[test]
fn an_address_is_named_by_the_closest_lookup() {
    let (mut names, _) = names(&["b.example.com:22"]);
    let lookups = [("a", 10, 1), ("b", 11, 1), ("c", 12, 1), ("d", 20, 2)];
    for (label, process, lineage) in lookups {
        let name = format!("{label}.example.com");
        names.learn(&name, &[(host(1), Duration::ZERO)], (process, lineage), now()).unwrap();
    }
    let name = |port, process, lineage| names.name_of(host(1), port, process, lineage).unwrap();
    assert_eq!(name(22, 10, 1), "a.example.com");
    assert_eq!(name(22, 13, 1), "b.example.com");
    assert_eq!(name(80, 13, 1), "c.example.com");
    assert_eq!(name(80, 30, 3), "d.example.com");
    assert_eq!(names.name_of(host(2), 80, 10, 1), None);
}
