//! Patterns of the names that a container runtime gives.

use super::parse::visible;
use crate::policy::wildcard;

/// `*` stands for any text, slashes included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(String);

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        if visible(text)?.len() > 512 {
            return Err("a pattern is at most 512 bytes");
        }
        if text.contains(|c: char| c.is_whitespace() || !c.is_ascii()) {
            return Err("this selects nothing: such a name is ASCII, without spaces");
        }
        if text.contains(|c: char| "?[]{}()|^$,!\\".contains(c)) {
            return Err("`*` is the only wildcard; for a second name, add a [[sandboxes]] table");
        }
        if text.starts_with('/') {
            return Err("no such name starts with a slash");
        }
        Ok(Self(text.to_owned()))
    }

    pub(super) fn matches_all(&self) -> bool {
        self.0.bytes().all(|byte| byte == b'*')
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, text: &str) -> bool {
        wildcard::matches(&self.0, text)
    }

    /// Runtimes spell one image in several ways, and a pattern may leave out the tag and the digest.
    pub(crate) fn matches_image(&self, image: &str) -> bool {
        let (tagged, digest) = image.split_at(image.find('@').unwrap_or(image.len()));
        let colon = tagged.rfind(':').filter(|at| !tagged[*at..].contains('/'));
        let (name, tag) = tagged.split_at(colon.unwrap_or(tagged.len()));
        let tag = if tag.is_empty() && digest.is_empty() { ":latest" } else { tag };
        let endings = ["", tag, digest, &format!("{tag}{digest}")];
        spellings(name)
            .iter()
            .any(|name| endings.iter().any(|ending| self.matches(&format!("{name}{ending}"))))
    }
}

/// A name without a registry is on the default one, and there a name without an owner is `library`'s.
fn spellings(name: &str) -> Vec<String> {
    let path = match name.split_once('/') {
        Some(("docker.io", path)) => path,
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => {
            return vec![name.to_owned()];
        }
        _ => name,
    };
    let short = path.strip_prefix("library/").unwrap_or(path);
    let long = if short.contains('/') { short.to_owned() } else { format!("library/{short}") };
    vec![short.to_owned(), format!("docker.io/{short}"), format!("docker.io/{long}"), long]
}
