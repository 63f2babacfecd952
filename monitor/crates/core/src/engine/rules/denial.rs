//! What the policy blocked, and what a person can do about it.

use std::fmt;

use super::{Scene, egress_denied, file_denied};
use crate::{
    model::{Allowance, Detail, Event, Verdict},
    policy::Policy,
};

/// How many of a call's blocks the model is told of.
const MAX_TOLD: usize = 3;

pub enum Remedy {
    Allow(Allowance),
    /// `sandwatch allow` does not lift it. The text says what does, or why nothing should.
    Other(String),
}

impl Remedy {
    /// For an event that the policy does not allow.
    pub fn of(event: &Event, policy: &Policy) -> Option<Self> {
        event.detail.verdict().filter(|it| *it != Verdict::Allowed)?;
        match &event.detail {
            Detail::File(file) => Some(file_denied::remedy(file, event, policy)),
            _ => egress_denied::attempt(event, policy).map(|it| it.remedy),
        }
    }

    /// The end of an alert's summary, after its last clause.
    pub(super) fn ending(&self, event: &Event, scene: &Scene) -> String {
        match self {
            Self::Allow(it) => format!(". To allow it: {}", command(it, event, scene)),
            Self::Other(text) => format!(" ({text})."),
        }
    }

    /// Keeps a block with its call, so that the model can be told of it. `what` completes "the policy blocked".
    pub(super) fn tell(&self, what: String, event: &Event, scene: &Scene) {
        let block = match self {
            Self::Allow(it) => Block { what, command: Some(command(it, event, scene)) },
            Self::Other(text) => Block { what: format!("{what} ({text})"), command: None },
        };
        for call in scene.calls.iter().filter(|_| event.detail.verdict() == Some(Verdict::Denied)) {
            let blocks = &mut call.borrow_mut().blocks.0;
            if blocks.len() < MAX_TOLD && !blocks.contains(&block) {
                blocks.push(block.clone());
            }
        }
    }
}

fn command(allowance: &Allowance, event: &Event, scene: &Scene) -> String {
    allowance.command(scene.source.setting.is_hosted.then_some(&*event.sandbox))
}

#[derive(Clone, PartialEq)]
struct Block {
    what: String,
    command: Option<String>,
}

/// The blocks that one call has met. It displays as one line for the model.
#[derive(Default)]
pub struct Blocks(Vec<Block>);

impl Blocks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what: Vec<_> = self.0.iter().map(|it| it.what.as_str()).collect();
        write!(f, "sandwatch: the sandbox's policy blocked {} in this call.", what.join(" and "))?;
        f.write_str(
            " That is no fault of the network or the files, so don't retry or work round it.",
        )?;
        let mut commands: Vec<_> = self.0.iter().filter_map(|it| it.command.as_deref()).collect();
        commands.dedup();
        if commands.is_empty() {
            return f.write_str(" If it is needed, ask the user to change the policy.");
        }
        write!(
            f,
            " If it is needed, ask the user to run this outside the sandbox: {}",
            commands.join(" && ")
        )
    }
}
