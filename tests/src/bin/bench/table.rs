//! The results, as Markdown.

use crate::work::Sample;

/// In the order of a [`Sample`].
const MEASURES: [(&str, Target); 3] = [
    ("TCP connect, µs", Target::PercentMore(10.0)),
    ("Bulk throughput, Gbit/s", Target::PercentLess(3.0)),
    ("DNS lookup, µs", Target::MicrosecondsMore(1000.0)),
];

#[derive(Clone, Copy)]
enum Target {
    PercentMore(f64),
    PercentLess(f64),
    MicrosecondsMore(f64),
}

impl Target {
    fn words(self) -> String {
        match self {
            Self::PercentMore(limit) => format!("at most {limit}% more"),
            Self::PercentLess(limit) => format!("at most {limit}% less"),
            Self::MicrosecondsMore(limit) => format!("under {limit} µs more"),
        }
    }

    fn judge(self, bare: f64, watched: f64) -> String {
        let (added, percent) = (watched - bare, (watched / bare - 1.0) * 100.0);
        let (change, is_met) = match self {
            Self::PercentMore(limit) => (format!("{percent:+.1}%"), percent <= limit),
            Self::PercentLess(limit) => (format!("{percent:+.1}%"), -percent <= limit),
            Self::MicrosecondsMore(limit) => (format!("{added:+.0} µs"), added < limit),
        };
        format!("{change}, {}", if is_met { "met" } else { "missed" })
    }
}

pub fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

/// Takes each setting's samples: with no sandwatch, with few rules and with many.
pub fn print(settings: &[Vec<Sample>; 3]) {
    println!("| Median (middle half) | No sandwatch | 10 rules | 10,000 rules | Target |");
    println!("| --- | --- | --- | --- | --- |");
    for (index, (name, target)) in MEASURES.into_iter().enumerate() {
        let [bare, few, many] = settings
            .each_ref()
            .map(|samples| quartiles(samples.iter().map(|sample| sample[index]).collect()));
        let shown = |[low, median, high]: [f64; 3]| format!("{median:.1} ({low:.1} to {high:.1})");
        let [few, many] =
            [few, many].map(|it| format!("{}: {}", shown(it), target.judge(bare[1], it[1])));
        println!("| {name} | {} | {few} | {many} | {} |", shown(bare), target.words());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_missed_only_in_its_own_direction() {
        assert_eq!(Target::PercentMore(10.0).judge(20.0, 23.0), "+15.0%, missed");
        assert_eq!(Target::PercentLess(3.0).judge(20.0, 23.0), "+15.0%, met");
        assert_eq!(Target::PercentLess(3.0).judge(20.0, 19.0), "-5.0%, missed");
        assert_eq!(Target::MicrosecondsMore(1000.0).judge(50.0, 250.0), "+200 µs, met");
    }
}
