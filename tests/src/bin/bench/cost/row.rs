//! The table, as Markdown.

use crate::table::quartiles;

#[derive(Default)]
pub struct Row<'a> {
    pub measure: &'a str,
    pub bare: String,
    pub sandwatch: String,
    pub bpftrace: String,
    /// In words, and whether it is met.
    pub target: Option<(String, bool)>,
}

pub fn heading() {
    println!("| Median (middle half) | Bare | sandwatch | bpftrace | Target | |");
    println!("| --- | --- | --- | --- | --- | --- |");
}

impl Row<'_> {
    pub fn print(self) {
        let Self { measure, bare, sandwatch, bpftrace, target } = self;
        let (target, verdict) = target
            .map(|(words, is_met)| (words, if is_met { "met" } else { "missed" }))
            .unwrap_or_default();
        println!("| {measure} | {bare} | {sandwatch} | {bpftrace} | {target} | {verdict} |");
    }
}

pub fn median(values: &[f64]) -> f64 {
    quartiles(values.to_vec())[1]
}

pub fn spread(values: &[f64], decimals: usize) -> String {
    let [low, median, high] = quartiles(values.to_vec());
    format!("{median:.decimals$} ({low:.decimals$} to {high:.decimals$})")
}

/// [`spread`] for differences.
pub fn change(values: &[f64], decimals: usize, unit: &str) -> String {
    let [low, median, high] = quartiles(values.to_vec());
    format!("{median:+.decimals$}{unit} ({low:+.decimals$} to {high:+.decimals$})")
}
