//! Real harnesses for this crate's tests. The harness crate depends on this one, so its data is compiled in here.

#[path = "../../../harness/src/claude_code/spec.rs"]
mod claude_code;
#[path = "../../../harness/src/codex/spec.rs"]
mod codex;
#[path = "../../../harness/src/copilot/spec.rs"]
mod copilot;
#[path = "../../../harness/src/gemini/spec.rs"]
mod gemini;
#[path = "../../../harness/src/opencode/spec.rs"]
mod opencode;
#[path = "../../../harness/src/pi/spec.rs"]
mod pi;

pub const SPECS: super::Specs = super::Specs {
    known: &[
        &claude_code::SPEC,
        &codex::SPEC,
        &gemini::SPEC,
        &pi::SPEC,
        &opencode::SPEC,
        &copilot::SPEC,
    ],
    generic_starter: "",
};
