//! Recordings: a header line, then each input of the engine as a line of JSON.

#[cfg(test)]
mod fuzz;

use std::{
    fs::File,
    io::{self, BufRead, Read},
    iter,
};

use itertools::Itertools;
use sandwatch_core::model::{Input, SandboxInfo, Time, text::printable};
use serde::{Deserialize, Serialize};

use super::json_lines::Lines;

const VERSION: u32 = 1;
/// Room for the largest policy or call, with every byte of it escaped.
const MAX_LINE_BYTES: usize = 128 << 20;
const MAX_HEADER_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Header<Sandbox> {
    sandwatch_recording: u32,
    #[serde(default)]
    sandbox: Sandbox,
}

/// Writes a recording's header. Each input is then a line that the caller pushes.
pub fn start(file: File, sandbox: &SandboxInfo) -> io::Result<Lines> {
    let mut lines = Lines::new(file);
    lines.push(&Header { sandwatch_recording: VERSION, sandbox })?;
    lines.flush().map(|()| lines)
}

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error(
        "line 1: this is not a sandwatch recording; make one with `sandwatch run --record FILE`"
    )]
    NotARecording,
    #[error(
        "line 1: the recording is version {0} and this sandwatch reads version {VERSION}; upgrade it"
    )]
    Newer(u32),
    #[error("line {line}: longer than {} MiB, so the recording is damaged", MAX_LINE_BYTES >> 20)]
    TooLong { line: u64 },
    #[error("line {line}: the recording is damaged: {problem}")]
    BadLine { line: u64, problem: String },
    /// The recorder was killed or its disk was full. All that came before is good.
    #[error("line {line}: the recording ends in the middle of this line")]
    Cut { line: u64 },
    #[error("line {line}: can't be read: {error}")]
    Io { line: u64, error: io::Error },
}

/// Reads the header, and gives the inputs that follow it. They end after the first error.
pub fn read<R: BufRead>(
    reader: R,
) -> Result<(SandboxInfo, impl Iterator<Item = Result<Input, RecordingError>>), RecordingError> {
    let mut reader = Reader { source: reader, line: 0, buffer: Vec::new() };
    let sandbox = reader.header()?;
    let inputs = iter::from_fn(move || reader.input().transpose());
    Ok((sandbox, inputs.fuse().take_while_inclusive(Result::is_ok)))
}

/// Feeds each input, and then the run's end if the recording is cut or damaged before it. Returns whether it was whole.
pub fn play(
    inputs: impl Iterator<Item = Result<Input, RecordingError>>,
    mut feed: impl FnMut(Input) -> anyhow::Result<()>,
) -> anyhow::Result<bool> {
    let (mut last, mut is_whole, mut damage) = (Time::default(), false, Ok(()));
    for input in inputs {
        match input {
            Ok(input) => {
                if let Input::Kernel(observation) = &input {
                    last = observation.time;
                }
                is_whole |= matches!(input, Input::End(_));
                feed(input)?;
            }
            Err(RecordingError::Cut { .. }) => {}
            Err(error) => damage = Err(error.into()),
        }
    }
    if !is_whole {
        feed(Input::End(last))?;
    }
    damage.map(|()| is_whole)
}

struct Reader<R> {
    source: R,
    line: u64,
    buffer: Vec<u8>,
}

impl<R: BufRead> Reader<R> {
    /// Reads at most one byte more than `limit`.
    fn next_line(&mut self, limit: usize) -> Result<(), RecordingError> {
        self.line += 1;
        self.buffer.clear();
        let mut source = self.source.by_ref().take(limit as u64 + 1);
        let read = source.read_until(b'\n', &mut self.buffer);
        read.map(drop).map_err(|error| RecordingError::Io { line: self.line, error })
    }

    fn header(&mut self) -> Result<SandboxInfo, RecordingError> {
        self.next_line(MAX_HEADER_BYTES)?;
        let line = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer);
        // Parsed loosely at first, since another version may describe its sandbox in another way.
        let header: Header<serde_json::Value> =
            serde_json::from_slice(line).map_err(|_| RecordingError::NotARecording)?;
        match header.sandwatch_recording {
            0 => Err(RecordingError::NotARecording),
            VERSION => {
                serde_json::from_value(header.sandbox).map_err(|error| self.bad_line(&error))
            }
            newer => Err(RecordingError::Newer(newer)),
        }
    }

    fn input(&mut self) -> Result<Option<Input>, RecordingError> {
        loop {
            self.next_line(MAX_LINE_BYTES)?;
            let line = self.line;
            let text = match self.buffer.trim_ascii() {
                _ if self.buffer.is_empty() => return Ok(None),
                _ if self.buffer.len() > MAX_LINE_BYTES => {
                    return Err(RecordingError::TooLong { line });
                }
                [] => continue,
                text => text,
            };
            return serde_json::from_slice(text).map(Some).map_err(|error| {
                let is_cut = !self.buffer.ends_with(b"\n");
                if is_cut { RecordingError::Cut { line } } else { self.bad_line(&error) }
            });
        }
    }

    fn bad_line(&self, error: &serde_json::Error) -> RecordingError {
        let problem = error.to_string().replace(" at line 1 column ", " at column ");
        RecordingError::BadLine { line: self.line, problem: printable(&problem, 200) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INPUTS: [Input; 2] = [Input::Loss { time: Time(1), count: 3 }, Input::End(Time(2))];

    fn sandbox() -> SandboxInfo {
        SandboxInfo {
            id: "ab".into(),
            name: "box".into(),
            node: "node".into(),
            ..SandboxInfo::default()
        }
    }

    fn recorded() -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut recorder = start(file.reopen().unwrap(), &sandbox()).unwrap();
        INPUTS.iter().try_for_each(|input| recorder.push(input)).unwrap();
        recorder.flush().unwrap();
        std::fs::read_to_string(file).unwrap()
    }

    fn first_error(reader: impl BufRead) -> RecordingError {
        read(reader).and_then(|(_, inputs)| inputs.collect::<Result<Vec<_>, _>>()).unwrap_err()
    }

    #[test]
    fn what_is_recorded_is_read_back_even_after_an_editor_had_it() {
        let clean = recorded();
        for text in
            [&clean, &format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n")), clean.trim_end()]
        {
            let (info, inputs) = read(text.as_bytes()).unwrap();
            assert_eq!(info, sandbox());
            assert_eq!(inputs.map(Result::unwrap).collect::<Vec<_>>(), INPUTS);
        }
    }

    #[test]
    fn a_cut_last_line_is_told_from_a_damaged_one() {
        let text = recorded();
        let cut = &text[..text.len() - 5];
        let inputs: Vec<_> = read(cut.as_bytes()).unwrap().1.collect();
        assert!(matches!(inputs[..], [Ok(_), Err(RecordingError::Cut { line: 3 })]));
        let damaged = first_error(format!("{cut}\n").as_bytes());
        assert!(matches!(damaged, RecordingError::BadLine { line: 3, .. }));
    }

    #[test]
    fn a_run_is_ended_even_if_its_recording_is_cut_or_damaged() {
        let played = |text: &str| {
            let mut fed = Vec::new();
            let is_whole = play(read(text.as_bytes()).unwrap().1, |input| {
                fed.push(input);
                Ok(())
            });
            (is_whole.ok(), fed)
        };
        let text = recorded();
        let (cut, ended) = (&text[..text.len() - 5], vec![INPUTS[0].clone(), Input::End(Time(0))]);
        assert_eq!(played(&text), (Some(true), INPUTS.to_vec()));
        assert_eq!(played(cut), (Some(false), ended.clone()));
        assert_eq!(played(&format!("{cut}\n")), (None, ended));
    }

    #[test]
    fn other_files_and_newer_versions_are_refused() {
        for text in ["", "hello\n", "{\"schema\":1}\n"] {
            assert!(matches!(first_error(text.as_bytes()), RecordingError::NotARecording));
        }
        assert!(matches!(
            first_error(&b"{\"sandwatch_recording\":2}\n"[..]),
            RecordingError::Newer(2)
        ));
    }

    #[test]
    fn an_endless_line_is_an_error() {
        let text = recorded();
        let endless = io::BufReader::new(text.as_bytes().chain(io::repeat(b'x')));
        assert!(matches!(first_error(endless), RecordingError::TooLong { line: 4 }));
    }
}
