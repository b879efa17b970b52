//! The one spelling of a number.

/// The most zeros written out before a number takes an exponent; it bounds how much a text can grow.
pub(super) const MAX_ZEROS: i64 = 20;

/// Appends the one spelling of `digits` × 10^`exponent`. `None` if that has an exponent that the reader refuses.
pub(super) fn push_number(out: &mut String, negative: bool, digits: &str, exponent: i64) -> Option<()> {
    let digits = digits.trim_start_matches('0');
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        out.push('0');
        return Some(());
    }
    let exponent = exponent + (digits.len() - significant.len()) as i64;
    let point = significant.len() as i64 + exponent;
    let zeros = |count: i64| &"00000000000000000000"[..count as usize];
    out.extend(negative.then_some('-'));
    if (0..=MAX_ZEROS).contains(&exponent) {
        out.extend([significant, zeros(exponent)]);
    } else if exponent < 0 && point > 0 {
        let (whole, fraction) = significant.split_at(point as usize);
        out.extend([whole, ".", fraction]);
    } else if (-MAX_ZEROS..=0).contains(&point) {
        out.extend(["0.", zeros(-point), significant]);
    } else {
        i32::try_from(exponent.abs()).ok()?;
        out.extend([significant, "e", &exponent.to_string()]);
    }
    Some(())
}
