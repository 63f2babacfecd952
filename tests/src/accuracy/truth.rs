//! Which call caused each effect, going by marks and never by what sandwatch concluded.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use serde_json::Value;

use super::{
    drivers::Ran,
    scenario::{FIRST_PORT, Kind, Step},
};

pub struct Truth {
    pub steps: BTreeMap<String, Step>,
    /// The names in `out` that the session made.
    pub made: BTreeSet<String>,
    /// The output of each call whose id the harness made up.
    pub outputs: BTreeMap<String, String>,
}

impl Truth {
    /// Fails if a call did not do its work.
    pub fn gather(ran: &Ran, steps: &[Step]) -> Self {
        let Ran { scene, result_of, outputs, .. } = ran;
        let names = fs::read_dir(scene.work().join("out")).unwrap();
        let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let made = names.filter(|name| !is_given(name)).collect();
        let mut truth = Self { steps: BTreeMap::new(), made, outputs: outputs.clone() };
        for step in steps {
            let result = result_of(&step.id());
            let printed = mark_in(&result).filter(|_| step.kind == Kind::Identical);
            let mark = printed.map_or_else(|| step.mark(), str::to_owned);
            let worked = match step.kind {
                Kind::Read | Kind::Look => result.contains("given"),
                Kind::McpGit => true,
                kind => kind.is_late() || truth.happened(&mark),
            };
            assert!(worked, "{step:?} did not do its work: {result}");
            truth.steps.insert(mark, step.clone());
        }
        truth
    }

    pub fn happened(&self, mark: &str) -> bool {
        self.made.iter().any(|name| leading_mark(name) == mark)
    }

    pub fn cause(&self, event: &Value) -> Option<&Step> {
        self.steps.get(&mark_of(event)?)
    }

    /// The step that a call of sandwatch's stands for. A source with no ids leaves only its input.
    pub fn step_named(&self, id: &str, input: &Value) -> Option<&Step> {
        let by_id = self.steps.values().find(|step| id.ends_with(&step.id()));
        let by_output = || self.steps.get(mark_in(self.outputs.get(id)?)?);
        by_id.or_else(by_output).or_else(|| {
            let input = input.to_string();
            let mut fitting = self.steps.values().filter(|step| {
                input.contains(&Value::from(step.command.as_str()).to_string())
                    || mark_in(&input) == Some(&step.mark())
            });
            fitting.next().filter(|_| fitting.next().is_none())
        })
    }
}

/// The mark of an effect. A wrapper only quotes a mark inside a longer argument, and has none.
pub fn mark_of(event: &Value) -> Option<String> {
    let mark = match event["kind"].as_str()? {
        "file" => {
            let path = event["path"].as_str()?;
            mark_in(path).filter(|_| event["op"] != "read" || is_given(path))
        }
        "exec" => {
            let mut words = event["argv"].as_array()?.iter().filter_map(Value::as_str);
            words.find_map(|word| word.strip_prefix("out/")).map(leading_mark)
        }
        "connect" => {
            let number = event["port"].as_u64()?.checked_sub(FIRST_PORT.into())?;
            return Some(format!("m{number}"));
        }
        _ => None,
    };
    mark.map(str::to_owned)
}

pub fn is_given(path: &str) -> bool {
    path.rsplit('.').next() == Some("given")
}

fn mark_in(text: &str) -> Option<&str> {
    text.split_once("out/").map(|(_, name)| leading_mark(name))
}

pub fn leading_mark(name: &str) -> &str {
    name.split(|letter: char| !letter.is_ascii_alphanumeric()).next().unwrap_or(name)
}
