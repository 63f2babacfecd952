//! As much of a terminal emulator as it takes to read a full-screen program.

pub(crate) const ROWS: usize = 60;
pub(crate) const COLUMNS: usize = 160;

pub(crate) struct Screen {
    lines: Vec<Vec<char>>,
    row: usize,
    column: usize,
    saved: (usize, usize),
    /// The first and last row that scroll.
    region: (usize, usize),
    /// The start of a character or a sequence whose end has not come yet.
    partial: Vec<u8>,
}

impl Screen {
    pub(crate) fn new() -> Self {
        let lines = vec![blank(); ROWS];
        Self { lines, row: 0, column: 0, saved: (0, 0), region: (0, ROWS - 1), partial: Vec::new() }
    }

    pub(crate) fn text(&self) -> String {
        let line = |line: &Vec<char>| line.iter().collect::<String>().trim_end().to_owned();
        self.lines.iter().map(line).collect::<Vec<_>>().join("\n").trim_end().to_owned()
    }

    /// Draws `bytes`, and gives the answers to the questions among them.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> String {
        let mut answers = String::new();
        for byte in bytes {
            self.partial.push(*byte);
            let is_whole = match self.partial.as_slice() {
                [0x1b, b'[', .., last] => (0x40..=0x7e).contains(last),
                [0x1b, b']' | b'P' | b'_', rest @ ..] => {
                    matches!(rest, [.., 7] | [.., 0x1b, b'\\'])
                }
                [0x1b] | [0x1b, b'[' | b'(' | b')'] => false,
                other => !str::from_utf8(other).is_err_and(|error| error.error_len().is_none()),
            };
            if is_whole {
                let whole = std::mem::take(&mut self.partial);
                answers.extend(self.obey(&String::from_utf8_lossy(&whole)));
            }
        }
        answers
    }

    fn obey(&mut self, piece: &str) -> Option<String> {
        match piece {
            "\x1b[6n" => return Some(format!("\x1b[{};{}R", self.row + 1, self.column + 1)),
            "\x1b[c" | "\x1b[0c" => return Some("\x1b[?62;22c".into()),
            "\r" => self.column = 0,
            "\n" => self.line_feed(),
            "\x08" => self.column = self.column.saturating_sub(1),
            "\x1b7" => self.saved = (self.row, self.column),
            "\x1b8" => (self.row, self.column) = self.saved,
            "\x1bM" if self.row == self.region.0 => self.scroll_down(),
            "\x1bM" => self.row = self.row.saturating_sub(1),
            _ if piece.starts_with("\x1b[") => self.control(&piece[2..])?,
            _ => self.print(piece.chars().next().filter(|it| !it.is_control())?),
        }
        None
    }

    fn control(&mut self, sequence: &str) -> Option<()> {
        let (numbers, action) = sequence.split_at_checked(sequence.len() - 1)?;
        let number = |text: &str| if text.is_empty() { Some(0) } else { text.parse().ok() };
        let numbers: Vec<usize> = numbers.split(';').map(number).collect::<Option<_>>()?;
        let (count, second) = (numbers[0].max(1), numbers.get(1).copied().filter(|it| *it > 0));
        let (row, column) = (self.row, self.column);
        match (action, numbers[0]) {
            ("A", _) => self.row = row.saturating_sub(count),
            ("B", _) => self.row += count,
            ("C", _) => self.column += count,
            ("D", _) => self.column = column.saturating_sub(count),
            ("G", _) => self.column = count - 1,
            ("d", _) => self.row = count - 1,
            ("H" | "f", _) => (self.row, self.column) = (count - 1, second.unwrap_or(1) - 1),
            ("J", 0) => {
                self.lines[row][column..].fill(' ');
                self.lines[row + 1..].fill(blank());
            }
            ("J", 2) => self.lines.fill(blank()),
            ("K", 0) => self.lines[row][column..].fill(' '),
            ("K", 1) => self.lines[row][..column].fill(' '),
            ("K", 2) => self.lines[row].fill(' '),
            ("S", _) => (0..count).for_each(|_| self.scroll_up()),
            ("T", _) => (0..count).for_each(|_| self.scroll_down()),
            ("r", _) => self.region = (count - 1, second.unwrap_or(ROWS).min(ROWS) - 1),
            _ => return None,
        }
        (self.row, self.column) = (self.row.min(ROWS - 1), self.column.min(COLUMNS - 1));
        Some(())
    }

    fn print(&mut self, letter: char) {
        if self.column == COLUMNS {
            self.column = 0;
            self.line_feed();
        }
        self.lines[self.row][self.column] = letter;
        self.column += 1;
    }

    fn line_feed(&mut self) {
        if self.row == self.region.1 {
            self.scroll_up();
        } else {
            self.row = (self.row + 1).min(ROWS - 1);
        }
    }

    fn scroll_up(&mut self) {
        self.lines.remove(self.region.0);
        self.lines.insert(self.region.1, blank());
    }

    fn scroll_down(&mut self) {
        self.lines.remove(self.region.1);
        self.lines.insert(self.region.0, blank());
    }
}

fn blank() -> Vec<char> {
    vec![' '; COLUMNS]
}
