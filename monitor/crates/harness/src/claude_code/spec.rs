//! What policies, rules and the jail know of Claude Code.

use sandwatch_core::harness::{
    Credentials, FolderVariable, Order, ProjectMemory, Spec, State, Tools,
};

pub const SPEC: Spec = Spec {
    name: "claude-code",
    title: "Claude Code",
    command: "claude",
    folder: ".claude",
    in_project: &[".claude"],
    folder_variable: FolderVariable::Folder("CLAUDE_CONFIG_DIR"),
    credentials: Credentials {
        login: ".claude/.credentials.json",
        others: &[],
        programs: &["claude", "claude.exe"],
    },
    tools: Tools {
        shell: &[("Bash", "command")],
        file: &["Read", "Write", "Edit", "Glob", "Grep"],
        web: &[("WebFetch", "url")],
        patch: None,
    },
    state: State {
        instructions: &["CLAUDE.md", "CLAUDE.local.md"],
        memory: &[".claude/agent-memory"],
        project_memory: Some(ProjectMemory {
            parent: ".claude/projects",
            project: |work| work.replace(|c: char| !c.is_ascii_alphanumeric(), "-"),
            name: "memory",
        }),
        settings: &[
            ".claude/settings.json",
            ".claude/settings.local.json",
            ".claude/agents",
            ".claude/commands",
            ".claude/hooks",
            ".claude/output-styles",
            ".claude/plugins",
            ".claude/rules",
            ".claude/skills",
        ],
        rewritten: &[".claude.json"],
        system: &["/etc/claude-code"],
        worktrees: &[".claude/worktrees"],
    },
    protected: &[
        "settings.json",
        "CLAUDE.md",
        "agents/",
        "commands/",
        "hooks/",
        "output-styles/",
        "plugins/",
        "rules/",
        "skills/",
    ],
    sources: &["github.com", "registry.npmjs.org", "@anthropic-ai/claude-code"],
    order: Order::Unknown,
    logs_afterwards: false,
    starter: include_str!("starter.toml"),
};
