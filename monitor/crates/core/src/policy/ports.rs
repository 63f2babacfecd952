//! Arithmetic on sets of ports.

use std::ops::RangeInclusive;

pub type Ports = RangeInclusive<u16>;

pub const ANY: Ports = 0..=u16::MAX;

/// The ports of `wanted` that are not in `denied`, as few ranges as can be, in order.
pub fn subtract(
    wanted: impl Iterator<Item = Ports>,
    denied: impl Iterator<Item = Ports>,
) -> Vec<Ports> {
    let mut denied = merge(denied).into_iter().peekable();
    let mut left = Vec::new();
    'ranges: for range in merge(wanted) {
        let (mut low, high) = range.into_inner();
        while let Some(gap) = denied.peek().filter(|gap| *gap.start() <= high) {
            if *gap.start() > low {
                left.push(low..=gap.start() - 1);
            }
            if *gap.end() >= high {
                continue 'ranges;
            }
            low = low.max(gap.end() + 1);
            denied.next();
        }
        left.push(low..=high);
    }
    left
}

fn merge(ranges: impl Iterator<Item = Ports>) -> Vec<Ports> {
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|range| *range.start());
    ranges.dedup_by(|next, kept| {
        let touches = *next.start() <= kept.end().saturating_add(1);
        if touches {
            *kept = *kept.start()..=*kept.end().max(next.end());
        }
        touches
    });
    ranges
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn ranges() -> impl Strategy<Value = Vec<Ports>> {
        let port = || prop_oneof![3 => 0..20u16, 1 => 65530..=65535u16];
        prop::collection::vec((port(), port()).prop_map(|(a, b)| a.min(b)..=a.max(b)), 0..5)
    }

    proptest! {
        #[test]
        fn what_is_left_is_wanted_and_not_denied(wanted in ranges(), denied in ranges()) {
            let left = subtract(wanted.iter().cloned(), denied.iter().cloned());
            for port in (0..22).chain(65528..=65535) {
                let has = |ranges: &[Ports]| ranges.iter().any(|range| range.contains(&port));
                prop_assert_eq!(has(&left), has(&wanted) && !has(&denied));
            }
            prop_assert!(left.windows(2).all(|pair| pair[0].end() + 1 < *pair[1].start()));
        }
    }
}
