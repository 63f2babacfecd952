//! Which folders hold what a build or a package manager can make again.

/// Two names in a row that stand for output wherever they are.
const PAIRS: &[(&str, &str)] = &[
    (".bun", "install"),
    (".cargo", "git"),
    (".cargo", "registry"),
    (".m2", "repository"),
    (".nuget", "packages"),
    (".terraform", "modules"),
    (".terraform", "providers"),
    (".yarn", "cache"),
    ("bin", "Debug"),
    ("bin", "Release"),
    ("obj", "Debug"),
    ("obj", "Release"),
    ("pkg", "mod"),
    ("pnpm", "store"),
    ("target", "debug"),
    ("target", "release"),
    ("vendor", "bundle"),
];
/// Ordinary words, which mean output only in a project.
const IN_PROJECT: &[&str] =
    &["_build", "_site", "build", "coverage", "dist", "out", "target", "venv"];

/// Whether a folder's name alone tells.
pub fn is_always(name: &str) -> bool {
    matches!(
        name,
        ".angular"
            | ".cache"
            | ".ccache"
            | ".dart_tool"
            | ".eggs"
            | ".gradle"
            | ".hypothesis"
            | ".mypy_cache"
            | ".next"
            | ".nox"
            | ".npm"
            | ".nuxt"
            | ".nyc_output"
            | ".parcel-cache"
            | ".pnpm-store"
            | ".pytest_cache"
            | ".ruff_cache"
            | ".stack-work"
            | ".svelte-kit"
            | ".tox"
            | ".turbo"
            | ".venv"
            | "CMakeFiles"
            | "__pycache__"
            | "bower_components"
            | "dist-newstyle"
            | "dist-packages"
            | "htmlcov"
            | "node_modules"
            | "site-packages"
    ) || name.starts_with("pytest-of-")
        || name.ends_with(".egg-info")
}

/// `next` is the following name in the path.
pub fn is_anywhere(name: &str, next: Option<&str>) -> bool {
    is_always(name) || next.map_or_else(|| is_compiled(name), |next| PAIRS.contains(&(name, next)))
}

fn is_compiled(file: &str) -> bool {
    file.rsplit_once('.').is_some_and(|(_, end)| ["o", "lo", "pyc", "class"].contains(&end))
}

/// Whether a later move of a folder above it could make this name stand for output.
pub fn may_tell(name: &str) -> bool {
    IN_PROJECT.contains(&name) || PAIRS.iter().any(|pair| pair.0 == name || pair.1 == name)
}

/// `parent` is the path from the work folder to the folder that holds `name`.
pub fn is_in_project(parent: &str, name: &str) -> bool {
    IN_PROJECT.contains(&name) && !parent.split('/').any(|name| name == "src")
}

/// A folder in which people keep their projects, and which is none itself.
pub fn is_home(folder: &str) -> bool {
    matches!(folder, "" | "/root" | "/home")
        || folder.strip_prefix("/home/").is_some_and(|user| !user.contains('/'))
}
