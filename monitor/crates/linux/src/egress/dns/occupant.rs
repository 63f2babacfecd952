//! Whether any sandbox is still in a network namespace.

use std::{collections::HashMap, path::Path};

use crate::egress::netns::{self, Id};

/// A thread that was in the namespace when last looked at. None once a search has found the namespace empty.
pub type Occupant = Option<u32>;

/// Searches the cgroups for a thread in place of each occupant that has left. A namespace that has none is not searched
/// for again.
pub fn renew<'a, 'b>(
    occupants: impl Iterator<Item = (Id, &'a mut Occupant)>,
    mut cgroups: impl Iterator<Item = &'b Path>,
) {
    let mut wanted = HashMap::new();
    for (id, occupant) in occupants {
        if occupant.take_if(|thread| netns::id_of_thread(*thread) != Some(id)).is_some() {
            wanted.insert(id, occupant);
        }
    }
    while !wanted.is_empty()
        && let Some(cgroup) = cgroups.next()
    {
        for thread in netns::threads(cgroup) {
            if let Some(occupant) = netns::id_of_thread(thread).and_then(|id| wanted.remove(&id)) {
                *occupant = Some(thread);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cgroups_are_searched_once_for_a_namespace_whose_occupant_has_left() {
        let (cgroup, own) = (tempfile::tempdir().unwrap(), std::process::id());
        std::fs::write(cgroup.path().join("cgroup.threads"), own.to_string()).unwrap();
        let (live, ended) = (netns::id_of_thread(own).unwrap(), 1);
        let mut occupants = [(live, Some(u32::MAX)), (ended, Some(u32::MAX))];
        let searched = [(); 3].map(|()| {
            let mut count = 0;
            let cgroups = [cgroup.path(); 5].into_iter().inspect(|_| count += 1);
            renew(occupants.iter_mut().map(|(id, occupant)| (*id, occupant)), cgroups);
            count
        });
        assert_eq!(searched, [5, 0, 0]);
        assert_eq!(occupants, [(live, Some(own)), (ended, None)]);
    }
}
