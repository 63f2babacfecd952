//! A process that reaches beyond its sandbox.

use serde::{Deserialize, Serialize};

use super::{Verdict, event::named};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Escape {
    pub what: Way,
    /// What was reached, in words. Absent for `root` and `setuid`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target: String,
    pub verdict: Verdict,
}

named! {
    Way {
        Cgroup = "cgroup",
        Namespace = "namespace",
        Trace = "trace",
        Root = "root",
        Setuid = "setuid",
        KernelCode = "kernel_code",
    }
}

impl Escape {
    /// As a clause with no subject: `reached into the harness (pid 7)`.
    pub fn action(&self) -> String {
        let (done, to_do, rest) = match self.what {
            Way::Cgroup => ("left", "leave", "the sandbox's cgroup for "),
            Way::Namespace => ("entered", "enter", ""),
            Way::Trace => ("reached", "reach", "into "),
            Way::Root => ("ran", "run", "as root"),
            Way::Setuid => ("ran", "run", "as root, being setuid"),
            Way::KernelCode => ("loaded", "load", ""),
        };
        match self.verdict {
            Verdict::Denied => format!("tried to {to_do} {rest}{}", self.target),
            _ => format!("{done} {rest}{}", self.target),
        }
    }
}
