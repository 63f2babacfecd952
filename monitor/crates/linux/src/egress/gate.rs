//! One sandbox's part of egress control.

use std::{net::IpAddr, sync::Arc};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    Rules,
    dns::{Start, Tenant},
    leases::{Leases, Wanted},
    names::{SavedAnswer, now},
};
use crate::kernel::Key;

pub struct Gate {
    pub key: Key,
    pub(super) tenant: Arc<Tenant>,
    pub leases: Leases,
}

/// What a restart must not forget, and the kernel does not hold.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub(super) answers: Vec<SavedAnswer>,
    pub(super) start: Start,
}

impl Gate {
    /// Replaces the rules with no gap: `flip` puts them in force. On an error, the old ones still are.
    pub fn switch(&self, rules: &Rules, flip: impl FnOnce() -> Result<()>) -> Result<()> {
        self.tenant.names().reload(rules.policy.clone(), rules.table, flip)
    }

    /// The kernel and the DNS proxy have the leases when this returns.
    pub fn lease(&mut self, wanted: Wanted) {
        if self.leases.wanted != wanted {
            self.tenant.names().leased.clone_from(&wanted.lists);
            self.leases.set(wanted, now());
        }
    }

    /// The name by which a process most likely came to know an address.
    pub fn name_of(&self, addr: IpAddr, port: u16, process: u64, lineage: u64) -> Option<String> {
        self.tenant.names().name_of(addr, port, process, lineage)
    }

    pub fn has_started(&self) -> bool {
        self.tenant.has_started()
    }

    pub fn grant_count(&self) -> usize {
        self.tenant.names().grant_count()
    }

    pub fn save(&self, may_keep: impl Fn(&str) -> bool) -> Saved {
        let mut answers = self.tenant.names().latest();
        answers.retain(|(_, name, _)| may_keep(name));
        Saved { answers, start: self.tenant.saved() }
    }
}
