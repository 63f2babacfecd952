//! Puts an API's key into a request, and takes it out of whatever comes back.
//!
//! The key goes only where a credential does. In a body or a path, a server might store it where the sandbox can read it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    HeaderMap,
    header::{AUTHORIZATION, COOKIE, HeaderName, HeaderValue},
};
use sandwatch_core::{
    model::text::decode_file,
    policy::apis::{Api, PLACEHOLDER},
};

const HEADERS: [&str; 5] =
    ["authorization", "x-api-key", "api-key", "x-goog-api-key", "private-token"];
const TOKEN_PARAMETERS: [&str; 2] = ["access_token", "private_token"];
const MAX_KEY: usize = 8 << 10;
/// A shorter key, such as a local server's `none`, is no secret, and may be any word of an answer.
pub(super) const MIN_SECRET: usize = 12;
/// How much of a key's end a harness notes, when its user says whether to use that key.
const ENDING: usize = 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Variable(String),
    File(PathBuf),
}

/// The real keys. It has no `Debug`, so that none can end up in a log.
#[derive(Clone, Default, PartialEq)]
pub struct Keys {
    by_source: Arc<BTreeMap<Source, String>>,
    /// The variables whose placeholder ends as their key does.
    known_by_ending: Vec<String>,
}

impl Keys {
    /// `name` is for the error.
    fn add(&mut self, source: Source, name: &str, bytes: &[u8]) -> Result<()> {
        let key = decode_file(bytes).unwrap_or_default().trim().to_owned();
        let is_one_line = key.bytes().all(|it| it.is_ascii_graphic() || it == b' ');
        ensure!(
            !key.is_empty() && is_one_line && key.len() <= MAX_KEY,
            "{name} does not hold a key: that is one line of ASCII text, of at most 8 KiB"
        );
        Arc::make_mut(&mut self.by_source).insert(source, key);
        Ok(())
    }

    pub fn add_file(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.add(Source::File(path.into()), &format!("the key_file {}", path.display()), bytes)
    }

    /// Takes the keys of these APIs that `env` has.
    pub fn of_environment<'a>(
        apis: impl Iterator<Item = &'a Api>,
        env: &[(OsString, OsString)],
    ) -> Result<Self> {
        let mut keys = Self::default();
        for name in apis.flat_map(|it| &it.key_env) {
            let values = env
                .iter()
                .filter(|(it, _)| it == name.as_str())
                .map(|(_, it)| it.as_encoded_bytes());
            if let Some(value) = { values }.find(|it| !it.trim_ascii().is_empty()) {
                keys.add(Source::Variable(name.clone()), &format!("${name}"), value)?;
            }
        }
        Ok(keys)
    }

    /// Each key that came from a variable, with the variable's name.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.by_source.iter().filter_map(|(source, key)| match source {
            Source::Variable(name) => Some((name.as_str(), key.as_str())),
            Source::File(_) => None,
        })
    }

    /// Has a placeholder end as its key does, if a harness's `state` has that ending anyway. The harness then takes it
    /// for the key that its user has approved or rejected, and does not ask at each start.
    pub fn keep_endings_in(&mut self, state: &str) {
        let is_known = |key: &str| key.len() >= 2 * ENDING && state.contains(ending(key));
        let known = self.variables().filter(|(_, key)| is_known(key));
        self.known_by_ending = known.map(|(name, _)| name.into()).collect();
    }

    pub(super) fn placeholder(&self, name: &str, key: &str) -> String {
        if self.known_by_ending.iter().any(|it| it == name) {
            format!("{PLACEHOLDER}{name}-{}", ending(key))
        } else {
            format!("{PLACEHOLDER}{name}")
        }
    }

    /// As an environment, for a redactor to learn.
    pub(crate) fn as_secrets(&self) -> Vec<(OsString, OsString)> {
        self.by_source.values().map(|it| ("API_KEY".into(), it.into())).collect()
    }

    /// Puts the key of `api` into a request's headers and query. Gives what must not come back.
    pub(super) fn apply(&self, api: &Api, headers: &mut HeaderMap, query: &mut String) -> Scrubber {
        let mut own: Vec<_> =
            self.variables().filter(|(name, _)| api.key_env.iter().any(|it| it == name)).collect();
        // One name may be the beginning of another.
        own.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
        let filed = api.key_file.clone().and_then(|it| self.by_source.get(&Source::File(it)));
        let first =
            api.key_env.iter().find_map(|it| self.by_source.get(&Source::Variable(it.clone())));
        let Some(usual) = filed.or(first) else { return Scrubber::default() };
        let mut secrets: Vec<_> =
            own.iter().map(|(_, key)| (*key).to_owned()).chain([usual.clone()]).collect();
        let fill = |text: &str| {
            own.iter().find_map(|(name, key)| {
                let placeholder = self.placeholder(name, key);
                text.contains(&placeholder).then(|| text.replacen(&placeholder, key, 1))
            })
        };
        // A harness with no placeholder has a login of its own. A tool must not bring another account's token.
        let is_forced = api.is_for_tools || filed.is_some();
        let names =
            HEADERS.into_iter().chain(api.key_header.as_deref().filter(|it| !HEADERS.contains(it)));
        let mut has_credential = false;
        if api.is_for_tools {
            headers.remove(COOKIE);
            let is_token =
                |pair: &&str| TOKEN_PARAMETERS.iter().any(|it| pair.split('=').next() == Some(it));
            *query = query.split('&').filter(|it| !is_token(it)).collect::<Vec<_>>().join("&");
        }
        for name in names.filter_map(|it| it.parse::<HeaderName>().ok()) {
            let Some(given) =
                headers.get(&name).map(|it| it.to_str().unwrap_or_default().to_owned())
            else {
                continue;
            };
            let is_usual = name == api.key_header.as_deref().unwrap_or("authorization");
            has_credential |= is_usual || !api.is_for_tools || given.contains(PLACEHOLDER);
            let (scheme, rest) = given.split_once(' ').filter(|_| name == AUTHORIZATION).unzip();
            let value = if scheme.is_some_and(|it| it.eq_ignore_ascii_case("basic")) {
                let pair =
                    BASE64_STANDARD.decode(rest.unwrap_or_default().trim()).unwrap_or_default();
                let pair = String::from_utf8_lossy(&pair);
                let user = pair.split(':').next().unwrap_or_default();
                let pair = fill(&pair).or_else(|| is_forced.then(|| format!("{user}:{usual}")));
                pair.map(|it| format!("Basic {}", secrets.push_mut(BASE64_STANDARD.encode(it))))
            } else {
                let scheme = scheme.map(|it| format!("{it} ")).unwrap_or_default();
                fill(&given).or_else(|| is_forced.then(|| format!("{scheme}{usual}")))
            };
            value.inspect(|it| set(headers, name, it));
        }
        let in_query =
            |pair: &str| pair.strip_prefix("key=").and_then(fill).map(|it| format!("key={it}"));
        let is_googles = api.key_header.as_deref() == Some("x-goog-api-key");
        if is_googles && query.split('&').any(|it| it.starts_with("key=")) {
            let forced = |pair: &str| {
                (is_forced && pair.starts_with("key=")).then(|| format!("key={usual}"))
            };
            let pairs =
                query.split('&').map(|it| in_query(it).or_else(|| forced(it)).unwrap_or(it.into()));
            (*query, has_credential) = (pairs.collect::<Vec<_>>().join("&"), true);
        }
        if !has_credential && (is_forced || api.preset.is_none()) {
            match api
                .key_header
                .as_ref()
                .and_then(|it| it.parse().ok())
                .filter(|it| it != AUTHORIZATION)
            {
                Some(name) => set(headers, name, usual),
                None => set(headers, AUTHORIZATION, &format!("Bearer {usual}")),
            }
        }
        let mut secrets: Vec<_> = secrets.iter().flat_map(|it| spellings(it)).collect();
        secrets.dedup();
        Scrubber { secrets, kept: Vec::new() }
    }
}

/// A key as a server may quote it. However that escapes punctuation, it leaves the runs between as they are.
fn spellings(key: &str) -> Vec<String> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || matches!(it, '-' | '_');
    let in_url = key
        .chars()
        .map(|it| if is_plain(it) { it.into() } else { format!("%{:02X}", u32::from(it)) });
    let whole = [key.into(), key.replace('/', r"\/"), in_url.collect::<Vec<String>>().concat()];
    let all = whole.into_iter().chain(key.split(|it| !is_plain(it)).map(Into::into));
    all.filter(|it: &String| it.len() >= MIN_SECRET).collect()
}

fn ending(key: &str) -> &str {
    &key[key.len().saturating_sub(ENDING)..]
}

fn set(headers: &mut HeaderMap, name: HeaderName, value: &str) {
    if let Ok(mut value) = HeaderValue::from_str(value) {
        value.set_sensitive(true);
        headers.insert(name, value);
    }
}

/// Writes stars over the keys in an answer, which keeps its length.
#[derive(Clone, Default)]
pub struct Scrubber {
    secrets: Vec<String>,
    /// The end of what has come, which may be the beginning of a key.
    kept: Vec<u8>,
}

impl Scrubber {
    pub fn is_needed(&self) -> bool {
        !self.secrets.is_empty()
    }

    pub fn whole(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for secret in &self.secrets {
            let starts: Vec<_> = memchr::memmem::find_iter(&bytes, secret).collect();
            for start in starts {
                bytes[start..][..secret.len()].fill(b'*');
            }
        }
        bytes
    }

    /// What may go out, now that this chunk has come.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.kept.extend_from_slice(chunk);
        let kept = self.finish();
        let mut bytes = self.whole(kept);
        let longest = self.secrets.iter().map(String::len).max().unwrap_or(0);
        let may_begin =
            |at: &usize| self.secrets.iter().any(|it| it.as_bytes().starts_with(&bytes[*at..]));
        let end = (bytes.len().saturating_sub(longest)..bytes.len()).find(may_begin);
        self.kept = bytes.split_off(end.unwrap_or(bytes.len()));
        bytes
    }

    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.kept)
    }
}

#[cfg(test)]
mod tests {
    use sandwatch_core::policy::apis::Preset;

    use super::*;

    const KEY: &str = "real-key-0123456789";

    fn sent(is_for_tools: bool, given: &[(&'static str, &str)]) -> (Vec<String>, Scrubber) {
        let api = Api { is_for_tools, ..Preset::OpenAi.apis(|_| None).unwrap().remove(0) };
        let env = [
            ("OPENAI_API_KEY".into(), format!("{KEY}\n").into()),
            ("OTHER".into(), "other".into()),
        ];
        let keys = Keys::of_environment([&api].into_iter(), &env).unwrap();
        let given =
            given.iter().map(|(name, it)| (HeaderName::from_static(name), it.parse().unwrap()));
        let mut headers: HeaderMap = given.collect();
        let scrubber = keys.apply(&api, &mut headers, &mut String::new());
        (headers.values().map(|it| it.to_str().unwrap().to_owned()).collect(), scrubber)
    }

    #[test]
    fn the_key_goes_only_where_a_credential_does() {
        let placeholder = format!("{PLACEHOLDER}OPENAI_API_KEY");
        let basic =
            |password: &str| format!("Basic {}", BASE64_STANDARD.encode(format!("me:{password}")));
        for (is_for_tools, name, given, expected) in [
            (false, "authorization", format!("Bearer {placeholder}"), format!("Bearer {KEY}")),
            (false, "authorization", "Bearer login".into(), "Bearer login".into()),
            (false, "user-agent", placeholder.clone(), placeholder.clone()),
            (true, "authorization", "token another".into(), format!("token {KEY}")),
            (true, "authorization", basic(&placeholder), basic(KEY)),
            (true, "private-token", placeholder.clone(), KEY.into()),
        ] {
            assert_eq!(sent(is_for_tools, &[(name, &given)]).0, [expected], "{given}");
        }
        assert_eq!(sent(true, &[]).0, [format!("Bearer {KEY}")]);
    }

    #[test]
    fn a_tools_other_credentials_do_not_take_the_keys_place() {
        let (sent, _) = sent(true, &[("cookie", "session=other"), ("x-api-key", "other")]);
        assert_eq!(sent, [KEY.into(), format!("Bearer {KEY}")]);
    }

    #[test]
    fn a_key_is_hidden_however_its_punctuation_is_escaped() {
        let secrets = spellings("ab/0123456789abcdef+c=");
        let scrubber = Scrubber { secrets, kept: Vec::new() };
        for quoted in
            [r"ab\/0123456789abcdef+c=", "ab%2f0123456789abcdef%2bc", r"ab/0123456789abcdef\u002Bc"]
        {
            assert!(!String::from_utf8(scrubber.whole(quoted.into())).unwrap().contains("0123"));
        }
    }

    #[test]
    fn a_key_that_comes_back_is_hidden_wherever_the_chunks_end() {
        let text = format!("real-{KEY}{KEY} real-key");
        for size in 1..text.len() {
            let mut scrubber = sent(true, &[]).1;
            let mut out: Vec<_> =
                text.as_bytes().chunks(size).flat_map(|it| scrubber.push(it)).collect();
            out.extend(scrubber.finish());
            assert_eq!(String::from_utf8(out).unwrap(), text.replace(KEY, &"*".repeat(KEY.len())));
        }
    }
}
