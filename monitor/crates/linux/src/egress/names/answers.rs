//! Which names have led to which addresses, and who asked.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

const MAX_ANSWERS: usize = 65536;
pub const MAX_NAMES_PER_ADDRESS: usize = 256;
const MAX_ASKERS: usize = 16;

pub struct Answer {
    pub name: Arc<str>,
    /// When the longest TTL that was handed out ends.
    pub ends: u64,
    /// The name has lost the address, which may now be another container's.
    pub is_stale: bool,
    /// Each a process and its lineage, the latest last.
    askers: Vec<(u64, u64)>,
}

#[derive(Default)]
pub struct AnswerCache {
    /// The latest lookup comes last.
    answers: HashMap<IpAddr, Vec<Answer>>,
    by_end: BTreeSet<(u64, IpAddr, Arc<str>)>,
}

impl AnswerCache {
    pub fn of(&self, addr: IpAddr) -> &[Answer] {
        self.answers.get(&addr).map_or(&[], Vec::as_slice)
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.answers.keys().copied()
    }

    /// Gives whether that changed the answer.
    pub fn set_stale(&mut self, addr: IpAddr, name: &str, is_stale: bool) -> bool {
        let answer =
            self.answers.get_mut(&addr).and_then(|all| all.iter_mut().find(|it| *it.name == *name));
        answer.is_some_and(|it| std::mem::replace(&mut it.is_stale, is_stale) != is_stale)
    }

    /// Those that last longest come first.
    pub fn latest(&self) -> impl Iterator<Item = super::SavedAnswer> {
        let is_stale =
            |addr, name: &str| self.of(addr).iter().any(|it| it.is_stale && *it.name == *name);
        self.by_end
            .iter()
            .rev()
            .filter(move |(_, addr, name)| !is_stale(*addr, name))
            .map(|(ends, addr, name)| (*addr, Arc::clone(name), *ends))
    }

    /// The answers that this process got, or else that its lineage got, or else all; the latest first.
    pub fn closest(&self, addr: IpAddr, process: u64, lineage: u64) -> Vec<&Answer> {
        let closeness = |answer: &Answer| {
            let same = |&(p, l): &(u64, u64)| if p == process { 2 } else { u8::from(l == lineage) };
            answer.askers.iter().map(same).max()
        };
        let current = || self.of(addr).iter().filter(|it| !it.is_stale);
        let best = current().map(closeness).max();
        current().rev().filter(|answer| Some(closeness(answer)) == best).collect()
    }

    /// If the address has too many names, the oldest that is not `needed` is forgotten.
    pub fn note(
        &mut self,
        addr: IpAddr,
        name: &Arc<str>,
        ends: u64,
        asker: (u64, u64),
        needed: impl Fn(&Answer) -> bool,
    ) {
        let fresh = || Answer { name: Arc::clone(name), ends, is_stale: false, askers: Vec::new() };
        let mut answer = self.take(addr, name).unwrap_or_else(fresh);
        (answer.ends, answer.is_stale) = (answer.ends.max(ends), false);
        answer.askers.retain(|known| *known != asker);
        if answer.askers.len() == MAX_ASKERS {
            answer.askers.remove(0);
        }
        answer.askers.push(asker);

        let others = self.of(addr);
        if others.len() >= MAX_NAMES_PER_ADDRESS {
            let spare = others.iter().find(|other| !needed(other)).unwrap_or(&others[0]);
            self.take(addr, &Arc::clone(&spare.name));
        } else if self.by_end.len() >= MAX_ANSWERS
            && let Some((_, addr, name)) = self.by_end.first().cloned()
        {
            self.take(addr, &name);
        }
        self.by_end.insert((answer.ends, addr, Arc::clone(&answer.name)));
        self.answers.entry(addr).or_insert_with(|| Vec::with_capacity(1)).push(answer);
    }

    fn take(&mut self, addr: IpAddr, name: &str) -> Option<Answer> {
        let answers = self.answers.get_mut(&addr)?;
        let answer = answers.remove(answers.iter().rposition(|answer| *answer.name == *name)?);
        if answers.is_empty() {
            self.answers.remove(&addr);
        }
        self.by_end.remove(&(answer.ends, addr, Arc::clone(&answer.name)));
        Some(answer)
    }
}
