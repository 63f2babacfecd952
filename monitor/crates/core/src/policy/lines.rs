//! Names a line of a policy that may be several files.

/// The lines of the included files are numbered on from the policy's last, so that one number tells any entry.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    /// Each included file, with how many lines come before it.
    included: Vec<(usize, String)>,
}

impl Lines {
    /// `files` has each file's name and text, with the policy's own last. Also gives how many lines come before each.
    pub(super) fn of(files: &[(&str, &str)]) -> (Self, Vec<usize>) {
        let count = |text: &str| text.matches('\n').count() + 1;
        let Some(((_, own), included)) = files.split_last() else { return Default::default() };
        let (mut lines, mut before) = (Self::default(), count(own));
        for (name, text) in included {
            lines.included.push((before, crate::model::text::printable(name, 200)));
            before += count(text);
        }
        let starts = lines.included.iter().map(|(before, _)| *before).chain([0]).collect();
        (lines, starts)
    }

    /// The included file that has this line, with the line's number there.
    pub fn locate(&self, line: usize) -> (Option<&str>, usize) {
        let found = self.included.iter().rfind(|(before, _)| *before < line);
        found.map_or((None, line), |(before, file)| (Some(file), line - before))
    }

    /// `line 3`, or `line 3 of base.toml`.
    pub fn name(&self, line: usize) -> String {
        match self.locate(line) {
            (Some(file), line) => format!("line {line} of {file}"),
            (None, line) => format!("line {line}"),
        }
    }

    /// `line 3 of the policy`, or `line 3 of base.toml`.
    pub fn in_policy(&self, line: usize) -> String {
        let (file, line) = self.locate(line);
        format!("line {line} of {}", file.unwrap_or("the policy"))
    }
}
