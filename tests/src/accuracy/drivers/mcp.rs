//! Claude Code with two real MCP servers behind `sandwatch mcp`.

use serde_json::json;

use super::{Driver, PROMPT, Ran};
use crate::{
    Scene,
    accuracy::scenario::{Kind, Turn},
    harness::{Claude, Harness, McpServer},
};

pub struct Proxied;

impl Driver for Proxied {
    fn name(&self) -> [&'static str; 2] {
        ["Claude Code, two MCP servers", "log and proxy"]
    }

    fn has_mcp(&self) -> bool {
        true
    }

    fn run(&self, scene: Scene, turns: &[Turn]) -> Ran {
        let files = McpServer::filesystem(&scene).proxied(&scene);
        let git = McpServer::git().proxied(&scene);
        let model = super::model(turns, |step| match step.kind {
            Kind::McpWrite => {
                let input = json!({"path": scene.path(&step.output()), "content": "a"});
                files.call(&step.id(), "write_file", input)
            }
            Kind::McpGit => {
                let branch = format!("out/{}", step.mark());
                let input = json!({"repo_path": scene.work(), "branch_name": branch});
                git.call(&step.id(), "git_create_branch", input)
            }
            _ => super::claude::call(&scene, step),
        });
        let settings = McpServer::settings(&[&files, &git]).to_string();
        let settings = scene.write(scene.home().join("servers.json"), settings);
        let claude = Claude::default();
        let mut argv = claude.argv(PROMPT);
        let more = ["--allowedTools", "mcp__files,mcp__git", "--mcp-config"];
        argv.extend(more.into_iter().chain(settings.to_str()).map(str::to_owned));
        super::watch(claude.configure(scene, &model), &argv, move |id| model.result_of(id))
    }
}
