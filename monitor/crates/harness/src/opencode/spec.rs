//! What policies, rules and the jail know of OpenCode.

use sandwatch_core::harness::{Credentials, FolderVariable, Order, Spec, State, Tools};

pub const SPEC: Spec = Spec {
    name: "opencode",
    title: "OpenCode",
    command: "opencode",
    folder: ".config/opencode",
    in_project: &[".opencode", "opencode.json", "opencode.jsonc"],
    folder_variable: FolderVariable::Xdg("XDG_CONFIG_HOME"),
    credentials: Credentials {
        login: ".local/share/opencode/auth.json",
        others: &[".local/share/opencode/mcp-auth.json"],
        programs: &["opencode", "opencode.exe", ".opencode"],
    },
    tools: Tools {
        shell: &[("bash", "command")],
        file: &["read", "write", "edit", "glob", "grep", "apply_patch"],
        web: &[("webfetch", "url")],
        patch: None,
    },
    state: State {
        instructions: &["AGENTS.md", "opencode.json", "opencode.jsonc"],
        memory: &[],
        project_memory: None,
        settings: &[".opencode", ".config/opencode"],
        rewritten: &[],
        system: &["/etc/opencode"],
        worktrees: &[],
    },
    protected: &[
        "opencode.json",
        "AGENTS.md",
        "agent/",
        "agents/",
        "command/",
        "commands/",
        "plugin/",
        "plugins/",
        "skill/",
        "skills/",
        "tool/",
        "tools/",
    ],
    sources: &["registry.npmjs.org"],
    order: Order::OfStarts,
    logs_afterwards: false,
    starter: include_str!("starter.toml"),
};
