//! Copies of a user's package settings, with only the keys that are known to hold no credential.

use toml::{Table, Value};

/// Of npm and pip, besides those of a registry, a proxy or an authority.
const PLAIN_KEYS: &str = "audit before engine-strict fund ignore-scripts legacy-peer-deps min-release-age \
    minimum-release-age noproxy package-lock save-exact save-prefix strict-ssl update-notifier \
    break-system-packages disable-pip-version-check no-binary only-binary require-hashes require-virtualenv retries \
    timeout trusted-host";
const REGISTRY_KEYS: [&str; 4] = ["registry", "index-url", "extra-index-url", "find-links"];
const PROXY_KEYS: [&str; 2] = ["proxy", "https-proxy"];
const AUTHORITY_KEYS: [&str; 2] = ["cafile", "cainfo"];
const CARGO_TABLES: &str =
    "alias build http net patch profile registries registry resolver source target term";
const SECRET_WORDS: [&str; 5] = ["auth", "token", "password", "secret", "credential"];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Npm,
    Pip,
    Cargo,
}

impl Format {
    /// pip's `cert` is an authority, and npm's is the client's own.
    fn names_authority(self, key: &str) -> bool {
        AUTHORITY_KEYS.contains(&key) || (self, key) == (Self::Pip, "cert")
    }

    /// None if the text does not parse.
    pub fn copy(self, text: &str) -> Option<String> {
        if self != Self::Cargo {
            return Some(self.copy_of_ini(text));
        }
        let mut all: Table = text.parse().ok()?;
        all.retain(|key, _| CARGO_TABLES.split(' ').any(|it| it == key));
        clean_table(&mut all);
        Some(all.to_string())
    }

    fn copy_of_ini(self, text: &str) -> String {
        let (mut kept, mut is_kept) = (String::new(), false);
        for line in text.lines().filter(|it| !it.trim_start().starts_with(['#', ';'])) {
            let continues = self == Self::Pip && line.starts_with([' ', '\t']);
            let shown = match self.entry(line) {
                _ if continues && is_kept => format!("  {}", bare_words(line)),
                _ if line.starts_with('[') => line.into(),
                Some((key, value)) if self.keeps(&key) => format!("{key}={}", bare_words(value)),
                _ => String::new(),
            };
            is_kept = !shown.is_empty() && !shown.starts_with('[');
            kept.extend([&shown, "\n"].into_iter().filter(|_| !shown.is_empty()));
        }
        kept
    }

    /// A line's key in its usual spelling, and its value.
    fn entry(self, line: &str) -> Option<(String, &str)> {
        let (key, value) = line.split_once(|c| c == '=' || c == ':' && self == Self::Pip)?;
        let key = key.trim().to_ascii_lowercase();
        let key = if key.starts_with('@') { key } else { key.replace('_', "-") };
        Some((key, value.trim().trim_matches('"')))
    }

    fn keeps(self, key: &str) -> bool {
        let mut known = PLAIN_KEYS.split_whitespace().chain(REGISTRY_KEYS).chain(PROXY_KEYS);
        known.any(|it| it == key)
            || self.names_authority(key)
            || key.starts_with('@') && key.ends_with(":registry")
    }

    /// The proxies that a copy names.
    pub fn proxies(self, copy: &str) -> impl Iterator<Item = &str> {
        let entries = copy.lines().filter_map(move |it| self.entry(it));
        entries.filter(|(key, _)| PROXY_KEYS.contains(&key.as_str())).map(|(_, value)| value)
    }

    /// The files of certificate authorities that a copy names.
    pub fn authorities(self, copy: &str) -> impl Iterator<Item = &str> {
        let entries = copy.lines().filter_map(move |it| self.entry(it));
        entries.filter(move |(key, _)| self.names_authority(key)).map(|(_, value)| value)
    }
}

fn is_secret(key: &str) -> bool {
    SECRET_WORDS.iter().any(|it| key.to_ascii_lowercase().contains(it))
}

/// A URL, with or without its scheme, less its user, password and query.
fn bare(word: &str) -> String {
    let (scheme, rest) = word.split_at(word.find("://").map_or(0, |at| at + 3));
    let host =
        rest.split('/').next().and_then(|it| it.rfind('@')).map_or(rest, |at| &rest[at + 1..]);
    scheme.to_owned()
        + if scheme.is_empty() { host } else { host.split('?').next().unwrap_or(host) }
}

fn bare_words(text: &str) -> String {
    text.split_whitespace().map(bare).collect::<Vec<_>>().join(" ")
}

fn clean_table(table: &mut Table) {
    table.retain(|key, value| value.is_table() || !is_secret(key));
    for (key, value) in table.iter_mut() {
        match value {
            Value::Table(inner) => clean_table(inner),
            // The user of an SSH address is no secret.
            Value::String(text) if key == "proxy" || text.contains("http") => {
                *text = bare_words(text);
            }
            _ => {}
        }
    }
}

/// Whether a file of settings that would be shown as it is may hold a credential.
pub fn may_hold_credential(text: &str) -> bool {
    is_secret(text) || text.split_whitespace().any(|it| it.contains("://") && bare(it) != it)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_has_known_keys_and_no_credential() {
        let npm = "registry=https://me:hunter2@r.example/\n//r.example/:_authToken=hunter2\n_auth=hunter2==\n; hunter2\n\
                   @a_b:registry = https://a.example/@x/?k=hunter2\nown=hunter2\ncert=hunter2\nhttps-proxy=u:hunter2@p.example:3128\n";
        let copy = Format::Npm.copy(npm).unwrap();
        assert_eq!(
            copy,
            "registry=https://r.example/\n@a_b:registry=https://a.example/@x/\nhttps-proxy=p.example:3128\n"
        );
        assert!(Format::Npm.proxies(&copy).eq(["p.example:3128"]));

        let pip = "[global]\r\nextra_index_url =\r\n  https://a.example/?token=hunter2\r\nown:\r\n  hunter2\r\ncert: /ca.pem\r\n";
        let copy = Format::Pip.copy(pip).unwrap();
        assert_eq!(copy, "[global]\nextra-index-url=\n  https://a.example/\ncert=/ca.pem\n");
        assert!(Format::Pip.authorities(&copy).eq(["/ca.pem"]));
    }

    #[test]
    fn a_copy_of_cargos_still_parses() {
        let text = "env.PASS = 'hunter2' # hunter2\nhttp.proxy = 'u:hunter2@p.example:1'\n[registry]\n\
                    global-credential-providers = [\n 'hunter2',\n]\n\
                    [registries]\nauth = { index = 'sparse+https://a.example/', token = 'hunter2' }\n";
        let expected = "http.proxy = 'p.example:1'\nregistry = {}\nregistries.auth.index = 'sparse+https://a.example/'";
        assert_eq!(Format::Cargo.copy(text).unwrap().parse::<Table>(), expected.parse());
    }
}
