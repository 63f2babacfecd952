//! A change of the sandbox's that sandwatch took back.

use std::{fmt, path::Path};

use serde::{Deserialize, Serialize};

use super::text::{self, printable};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revert {
    pub path: String,
    /// For a git config: the keys that were held back. Its other changes stay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    /// The working copy that the sandbox wrote in the path's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<String>,
    /// Where the sandbox's version is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
    /// Why the path could not be put back, or the sandbox's version not be kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Revert {
    pub fn of(path: &Path) -> Self {
        Self { path: text::path::spell(path), ..Self::default() }
    }

    /// What the sandbox did, as a clause with no subject.
    pub fn change(&self) -> String {
        let path = printable(&self.path, 300);
        if self.keys.is_empty() {
            format!("changed {path}")
        } else {
            format!("set {} in {path}", printable(&self.keys.join(", "), 200))
        }
    }

    /// What became of the change.
    pub fn outcome(&self) -> String {
        match (&self.kept, &self.error) {
            (Some(kept), _) => {
                format!("it was put back (to review the change: {})", printable(kept, 300))
            }
            (None, error) => format!(
                "putting it back failed ({}), so check that file before you work there",
                printable(error.as_deref().unwrap_or_default(), 200)
            ),
        }
    }
}

impl fmt::Display for Revert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the sandbox {}; {}", self.change(), self.outcome())
    }
}
