//! The table, as Markdown.

use crate::table::quartiles;

#[derive(Default)]
pub struct Row<'a> {
    pub measure: &'a str,
    pub bare: String,
    pub sandwatch: String,
    pub bpftrace: String,
    pub strace: String,
    /// In words, and whether it is met.
    pub target: Option<(String, bool)>,
}

pub fn heading() {
    println!(
        "| Median (middle half, or for a change its 95% interval) | Bare | sandwatch | bpftrace | strace | Target | |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- |");
}

impl Row<'_> {
    pub fn print(self) {
        let Self { measure, bare, sandwatch, bpftrace, strace, target } = self;
        let (target, verdict) = target
            .map(|(words, is_met)| (words, if is_met { "met" } else { "missed" }))
            .unwrap_or_default();
        println!(
            "| {measure} | {bare} | {sandwatch} | {bpftrace} | {strace} | {target} | {verdict} |"
        );
    }
}

pub fn median(values: &[f64]) -> f64 {
    quartiles(values.to_vec())[1]
}

pub fn spread(values: &[f64], decimals: usize) -> String {
    let [low, median, high] = quartiles(values.to_vec());
    format!("{median:.decimals$} ({low:.decimals$} to {high:.decimals$})")
}

/// The median of some differences, and its 95% confidence interval by the sign test.
pub fn change(values: &[f64], decimals: usize, unit: &str) -> String {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let outside = (sorted.len() / 2).saturating_sub(sorted.len().isqrt() + 1);
    let [low, median, high] = [sorted[outside], median(values), sorted[sorted.len() - 1 - outside]];
    format!("{median:+.decimals$}{unit} ({low:+.decimals$} to {high:+.decimals$})")
}
