//! What `init` knows of each toolchain.

use super::settings::Format;

/// A file that names registries on the lines that have one of `keys`.
pub struct Naming {
    /// From the project, or from the home folder if it starts with `~/`.
    pub file: &'static str,
    pub keys: &'static [&'static str],
}

/// A file of the user's settings, of which the sandbox gets a copy with no credentials.
pub struct Settings {
    pub format: Format,
    /// The variable that names the file, or its folder.
    pub variable: &'static str,
    /// The file's name in that folder. None if the variable names the file.
    pub in_folder: Option<&'static str>,
    /// Where it is without the variable.
    pub usual: &'static [&'static str],
}

pub struct Toolchain {
    pub name: &'static str,
    /// A project that has one of these uses it.
    pub markers: &'static [&'static str],
    pub programs: &'static [&'static str],
    /// What else it reads, where that exists.
    pub reads: &'static [&'static str],
    /// The variables that move its caches, each with the name of the sandbox's own folder.
    pub caches: &'static [(&'static str, &'static str)],
    /// Other variables to set.
    pub values: &'static [(&'static str, &'static str)],
    pub settings: Option<Settings>,
    /// Its public registry, unless a variable or a line that starts with one of `replacing_keys` replaces that.
    pub registry: &'static [&'static str],
    pub replacing_variables: &'static [&'static str],
    pub replacing_keys: &'static [&'static str],
    pub other_variables: &'static [&'static str],
    /// The keys of its settings that name registries.
    pub settings_keys: &'static [&'static str],
    pub namings: &'static [Naming],
}

const fn naming(file: &'static str, keys: &'static [&'static str]) -> Naming {
    Naming { file, keys }
}

const PLAIN: Toolchain = Toolchain {
    name: "",
    markers: &[],
    programs: &[],
    reads: &[],
    caches: &[],
    values: &[],
    settings: None,
    registry: &[],
    replacing_variables: &[],
    replacing_keys: &[],
    other_variables: &[],
    settings_keys: &[],
    namings: &[],
};
const PIP_KEYS: &[&str] = &["index-url", "index_url", "find-links", "-i ", "-f ", " @ "];

pub const ALL: &[Toolchain] = &[
    Toolchain {
        name: "Node",
        markers: &["package.json"],
        programs: &["node", "npm", "pnpm", "yarn", "bun"],
        caches: &[("npm_config_cache", "npm")],
        // npm would retry a denied name for 70 s before the model hears of it.
        values: &[
            ("npm_config_fetch_retry_mintimeout", "1000"),
            ("npm_config_fetch_retry_maxtimeout", "2000"),
        ],
        settings: Some(Settings {
            format: Format::Npm,
            variable: "npm_config_userconfig",
            in_folder: None,
            usual: &["~/.npmrc"],
        }),
        registry: &["registry.npmjs.org:443"],
        replacing_variables: &["npm_config_registry"],
        replacing_keys: &["registry"],
        settings_keys: &["registry"],
        namings: &[
            naming(".npmrc", &["registry"]),
            naming("package-lock.json", &["\"resolved\""]),
            naming("npm-shrinkwrap.json", &["\"resolved\""]),
        ],
        ..PLAIN
    },
    Toolchain {
        name: "pnpm",
        markers: &["pnpm-lock.yaml", "pnpm-workspace.yaml"],
        caches: &[("npm_config_store_dir", "pnpm"), ("pnpm_config_store_dir", "pnpm")],
        namings: &[naming("pnpm-lock.yaml", &["tarball:"])],
        ..PLAIN
    },
    Toolchain {
        name: "Yarn",
        markers: &["yarn.lock"],
        caches: &[("YARN_GLOBAL_FOLDER", "yarn")],
        registry: &["registry.yarnpkg.com:443"],
        replacing_keys: &["npmRegistryServer"],
        namings: &[
            naming("yarn.lock", &["resolved "]),
            naming(".yarnrc.yml", &["npmRegistryServer"]),
        ],
        ..PLAIN
    },
    Toolchain {
        name: "Bun",
        markers: &["bun.lock", "bun.lockb"],
        caches: &[("BUN_INSTALL_CACHE_DIR", "bun")],
        ..PLAIN
    },
    Toolchain {
        name: "Python",
        markers: &[
            "pyproject.toml",
            "requirements.txt",
            "requirements-dev.txt",
            "setup.py",
            "Pipfile",
        ],
        programs: &["python3", "python", "pip", "uv", "poetry"],
        reads: &["~/.local/share/uv/python", "~/.local/share/pipx", "~/.config/uv/uv.toml"],
        caches: &[("PIP_CACHE_DIR", "pip"), ("UV_CACHE_DIR", "uv")],
        settings: Some(Settings {
            format: Format::Pip,
            variable: "PIP_CONFIG_FILE",
            in_folder: None,
            usual: &["~/.config/pip/pip.conf", "~/.pip/pip.conf"],
        }),
        registry: &["pypi.org:443", "files.pythonhosted.org:443"],
        replacing_variables: &["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"],
        replacing_keys: &["index-url", "--index-url", "-i "],
        other_variables: &[
            "PIP_EXTRA_INDEX_URL",
            "PIP_FIND_LINKS",
            "UV_INDEX",
            "UV_EXTRA_INDEX_URL",
        ],
        settings_keys: PIP_KEYS,
        namings: &[
            naming("/etc/pip.conf", PIP_KEYS),
            naming("~/.config/uv/uv.toml", &["url"]),
            naming("uv.toml", &["url"]),
            naming("requirements.txt", PIP_KEYS),
            naming("requirements-dev.txt", PIP_KEYS),
            naming("pyproject.toml", &["url = ", "index-url"]),
            naming("uv.lock", &["url = ", "registry = ", "git = "]),
            naming("poetry.lock", &["url = "]),
            naming("Pipfile", &["url = "]),
        ],
        ..PLAIN
    },
    Toolchain {
        name: "Rust",
        markers: &["Cargo.toml"],
        programs: &["cargo", "rustc"],
        reads: &["~/.rustup", "$RUSTUP_HOME"],
        caches: &[("CARGO_HOME", "cargo")],
        settings: Some(Settings {
            format: Format::Cargo,
            variable: "CARGO_HOME",
            in_folder: Some("config.toml"),
            usual: &["~/.cargo/config.toml", "~/.cargo/config"],
        }),
        registry: &["index.crates.io:443", "static.crates.io:443"],
        replacing_keys: &["replace-with"],
        settings_keys: &["registry", "index"],
        namings: &[
            naming(".cargo/config.toml", &["registry", "index"]),
            // The lock file spells crates.io by its old index on GitHub, which is not what is fetched.
            naming("Cargo.lock", &["\"sparse+", "\"git+"]),
        ],
        ..PLAIN
    },
    Toolchain {
        name: "Go",
        markers: &["go.mod", "go.work"],
        programs: &["go"],
        reads: &["~/.config/go/env"],
        caches: &[("GOPATH", "go"), ("GOMODCACHE", "go-modules"), ("GOCACHE", "go-build")],
        registry: &["proxy.golang.org:443", "sum.golang.org:443"],
        replacing_variables: &["GOPROXY"],
        replacing_keys: &["GOPROXY"],
        namings: &[naming("~/.config/go/env", &["GOPROXY"])],
        ..PLAIN
    },
    Toolchain {
        name: "Gradle",
        markers: &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"],
        programs: &["java", "gradle"],
        caches: &[("GRADLE_USER_HOME", "gradle")],
        registry: &[
            "repo.maven.apache.org:443",
            "plugins.gradle.org:443",
            "plugins-artifacts.gradle.org:443",
        ],
        ..PLAIN
    },
];
