//! The ready entries of `run --api` and of `preset`.

use super::{Api, BaseUrl};
use crate::model::named;

named! {
    /// A model vendor's API, under the variables that the vendor's own libraries read.
    Preset { Anthropic = "anthropic", OpenAi = "openai", Gemini = "gemini" }
}

/// A variable for a URL, the URL if that is not set, and the variables for its keys.
type Service = (&'static str, &'static str, &'static [&'static str]);

impl Preset {
    fn services(self) -> &'static [Service] {
        match self {
            Self::Anthropic => &[(
                "ANTHROPIC_BASE_URL",
                "https://api.anthropic.com",
                &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
            )],
            Self::OpenAi => &[(
                "OPENAI_BASE_URL",
                "https://api.openai.com/v1",
                &["OPENAI_API_KEY", "CODEX_API_KEY"],
            )],
            // The second serves those who have logged in with Google.
            Self::Gemini => &[
                (
                    "GOOGLE_GEMINI_BASE_URL",
                    "https://generativelanguage.googleapis.com",
                    &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
                ),
                ("CODE_ASSIST_ENDPOINT", "https://cloudcode-pa.googleapis.com", &[]),
            ],
        }
    }

    pub(super) fn url_variables(self) -> impl Iterator<Item = &'static str> {
        self.services().iter().map(|(name, ..)| *name)
    }

    pub(super) fn key_variables(self) -> impl Iterator<Item = &'static str> {
        self.services().iter().flat_map(|(.., names)| *names).copied()
    }

    pub(super) fn key_header(self) -> Option<&'static str> {
        match self {
            Self::Anthropic => Some("x-api-key"),
            Self::OpenAi => None,
            Self::Gemini => Some("x-goog-api-key"),
        }
    }

    /// Its entries, the one that takes a key first. A variable that `value` has is the URL.
    pub fn apis(self, value: impl Fn(&str) -> Option<String>) -> Result<Vec<Api>, String> {
        let api = |(url_env, usual, key_env): &Service| {
            let url = value(url_env).filter(|it| !it.trim().is_empty());
            let url = url.as_deref().unwrap_or(usual).parse();
            Ok(Api {
                url: url.map_err(|problem| format!("${url_env}: {problem}"))?,
                url_env: vec![(*url_env).into()],
                key_env: key_env.iter().map(|it| (*it).into()).collect(),
                key_file: None,
                key_header: self.key_header().map(Into::into),
                is_for_tools: false,
                allow: None,
                preset: Some(self),
                line: 0,
            })
        };
        self.services().iter().map(api).collect()
    }
}

impl Api {
    /// The URL for a request with a ChatGPT login, which OpenAI serves elsewhere than one with a key.
    pub fn chatgpt_url(&self) -> Option<BaseUrl> {
        let is_vendors = self.preset == Some(Preset::OpenAi) && self.url.host == "api.openai.com";
        "https://chatgpt.com/backend-api/codex".parse().ok().filter(|_| is_vendors)
    }
}
