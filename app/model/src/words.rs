//! Number formatting for messages.

/// Formats `number` with thousands separators: `100,000`.
pub fn format_thousands(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", format_thousands(number / 1000), number % 1000) }
}

/// Formats `count` with `noun` in the singular or the plural: `1 task`, `3 tasks`.
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", format_thousands(count as u64), if count == 1 { "" } else { "s" })
}
