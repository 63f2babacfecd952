//! Where a process stands to the harness, and so whether it has the harness's rights.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// It and all above it are shells or launchers, so whatever it starts may be the harness.
    #[default]
    Launcher,
    /// It may be the harness, or has started one. It has the rights, and its descendants have none.
    Candidate,
    /// It is below a candidate. It has no rights, unless it turns out to be a harness.
    Bystander,
    Harness,
    /// It is below a harness, or is a call's command. It never has the rights.
    Tool,
}

impl Role {
    pub fn has_rights(self) -> bool {
        matches!(self, Self::Launcher | Self::Candidate | Self::Harness)
    }

    pub(crate) fn of_child(self) -> Self {
        match self {
            Self::Launcher => Self::Launcher,
            Self::Candidate | Self::Bystander => Self::Bystander,
            Self::Harness | Self::Tool => Self::Tool,
        }
    }
}
