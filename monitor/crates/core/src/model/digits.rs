//! Numbers as text without `fmt`, for the fields that every event has.

/// Fills `place` with the last digits of `number`, and zeros before them.
pub fn fill<const BASE: u64>(place: &mut [u8], mut number: u64) {
    for digit in place.iter_mut().rev() {
        *digit = b"0123456789abcdef"[usize::try_from(number % BASE).unwrap_or_default()];
        number /= BASE;
    }
}

/// The digits of `number`, kept in `buffer`. `BASE` is 10 or 16.
pub fn spell<const BASE: u64>(number: u64, buffer: &mut [u8; 20]) -> &str {
    let place = &mut buffer[..=number.checked_ilog(BASE).unwrap_or(0) as usize];
    fill::<BASE>(place, number);
    str::from_utf8(place).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_spelled_as_fmt_spells_it() {
        for number in [0, 9, 10, 15, 16, 999, 1000, 1 << 32, u64::MAX] {
            assert_eq!(spell::<10>(number, &mut [0; 20]), number.to_string());
            assert_eq!(spell::<16>(number, &mut [0; 20]), format!("{number:x}"));
        }
    }
}
