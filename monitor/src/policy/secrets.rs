//! Where credentials are commonly kept.

/// Files and folders, from the sandbox's HOME.
pub const IN_HOME: &[&str] = &[
    // SSH and signing keys.
    ".ssh",
    ".gnupg",
    // Clouds.
    ".aws",
    ".azure",
    ".config/gcloud",
    ".kube",
    // Code hosts and registries.
    ".netrc",
    ".git-credentials",
    ".config/gh",
    ".docker/config.json",
    ".npmrc",
    ".pypirc",
    ".cargo/credentials.toml",
    // The harnesses' logins.
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
];

/// The entry of [`IN_HOME`] that a path, given from HOME, is or lies in.
pub fn holding(path: &str) -> Option<&'static str> {
    let holds = |place: &&str| {
        path.strip_prefix(place).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    IN_HOME.iter().copied().find(holds)
}
