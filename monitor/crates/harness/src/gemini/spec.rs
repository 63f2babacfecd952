//! What policies, rules and the jail know of Gemini CLI.

use sandwatch_core::harness::{Credentials, FolderVariable, Order, Spec, State, Tools};

pub const SPEC: Spec = Spec {
    name: "gemini-cli",
    title: "Gemini CLI",
    command: "gemini",
    folder: ".gemini",
    in_project: &[".gemini"],
    folder_variable: FolderVariable::Parent("GEMINI_CLI_HOME"),
    credentials: Credentials {
        login: ".gemini/oauth_creds.json",
        others: &[".gemini/.env"],
        programs: &["gemini.js"],
    },
    tools: Tools {
        shell: &[("run_shell_command", "command")],
        file: &["read_file", "write_file", "replace"],
        web: &[("web_fetch", "prompt")],
        patch: None,
    },
    state: State {
        instructions: &["GEMINI.md"],
        memory: &[],
        project_memory: None,
        settings: &[
            ".gemini/settings.json",
            ".gemini/commands",
            ".gemini/extensions",
            ".gemini/skills",
        ],
        rewritten: &[],
        system: &[],
        worktrees: &[],
    },
    protected: &[
        "settings.json",
        "trustedFolders.json",
        ".env",
        "GEMINI.md",
        "commands/",
        "extensions/",
        "policies/",
        "skills/",
    ],
    sources: &[],
    order: Order::Unknown,
    logs_afterwards: true,
    starter: include_str!("starter.toml"),
};
