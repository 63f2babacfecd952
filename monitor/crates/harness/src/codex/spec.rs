//! What policies, rules and the jail know of Codex.

use sandwatch_core::harness::{Credentials, FolderVariable, Order, Spec, State, Tools};

pub const SPEC: Spec = Spec {
    name: "codex",
    title: "Codex",
    command: "codex",
    folder: ".codex",
    in_project: &[".codex"],
    folder_variable: FolderVariable::Folder("CODEX_HOME"),
    credentials: Credentials {
        login: ".codex/auth.json",
        others: &[".codex/.env"],
        programs: &["codex"],
    },
    tools: Tools {
        shell: &[("exec_command", "cmd"), ("shell", "command"), ("shell_command", "command")],
        file: &["apply_patch"],
        web: &[],
        patch: Some("apply_patch"),
    },
    state: State {
        instructions: &["AGENTS.md", "AGENTS.override.md"],
        memory: &[".codex/memories"],
        project_memory: None,
        settings: &[
            ".codex/config.toml",
            ".codex/hooks.json",
            ".codex/prompts",
            ".codex/rules",
            ".codex/skills",
        ],
        rewritten: &[],
        system: &[],
        worktrees: &[],
    },
    protected: &[
        "config.toml",
        "hooks.json",
        ".env",
        "AGENTS.md",
        "AGENTS.override.md",
        "plugins/",
        "prompts/",
        "rules/",
    ],
    sources: &["github.com"],
    order: Order::OfHooks,
    logs_afterwards: false,
    starter: include_str!("starter.toml"),
};
