//! The sandbox has met one of the policy's `[limits]`.

use super::Finding;
use crate::model::{Resource, Rule, Time};

/// The kernel counts these for the whole cgroup, so there is no event or call to name.
pub fn limit_reached(time: Time, resource: Resource, limit: u64, count: u64) -> Finding {
    let outcome = match resource {
        Resource::Processes => "refused to start another",
        Resource::Memory => "killed one of its processes",
    };
    let summary = format!(
        "The sandbox reached its limit of {}, and the kernel {outcome}; if the job needs more, raise `{resource}` \
         under [limits].",
        resource.amount(limit)
    );
    Finding { count, ..Finding::at(Rule::LimitReached, time, resource.name().into(), summary) }
}
