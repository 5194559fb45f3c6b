//! Dates that are not written as in ISO 8601, such as `Jan 8, 1999` and `1/8/1999`. Where the order is in
//! doubt the month comes first, as under PostgreSQL's `DateStyle` of `MDY`.

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
const MAX_BYTES: usize = 128;

/// The place of a name that is written out or cut to three letters.
fn position(names: &str, word: &str) -> Option<usize> {
    let word = word.to_ascii_lowercase();
    let is_short = word.len() == 3 || ["sept", "tues", "thur", "thurs"].contains(&&*word);
    names.split(' ').position(|name| name == word || (is_short && name.starts_with(&word)))
}

fn is_number(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit())
}

/// The same date and time as `YYYY-M-D` and the rest, which may still be out of range.
pub(super) fn respell(text: &str) -> Option<String> {
    let (mut numbers, mut named_month, mut clock, mut rest) = (Vec::new(), None, "", String::new());
    let words = text.split([' ', ',']).filter(|word| !word.is_empty() && text.len() <= MAX_BYTES);
    for word in words {
        let parts = word.split(['-', '/', '.']).filter(|part| !part.is_empty());
        let is_of_date = |part| is_number(part) || position(MONTHS, part).is_some();
        if word.starts_with(|c: char| c.is_ascii_digit()) && word.contains(':') && clock.is_empty()
        {
            clock = word;
        } else if !word.starts_with('-') && parts.clone().all(is_of_date) {
            for part in parts {
                match position(MONTHS, part) {
                    Some(month) if named_month.replace(month + 1).is_some() => return None,
                    Some(_) => {}
                    None => numbers.push(part),
                }
            }
        } else if position(WEEKDAYS, word).is_none() && !word.eq_ignore_ascii_case("at") {
            rest = rest + " " + word;
        }
    }
    let (year, month, day) = match (named_month, &numbers[..]) {
        (Some(month), &[year, day]) if year.len() > 2 => (year, month, day),
        (Some(month), &[day, year]) => (year, month, day),
        (None, &[year, month, day]) if year.len() > 2 => (year, month.parse().ok()?, day),
        (None, &[month, day, year]) => (year, month.parse().ok()?, day),
        _ => return None,
    };
    let year = match year.parse::<u32>().ok()? {
        short @ ..70 if year.len() <= 2 => short + 2000,
        short if year.len() <= 2 => short + 1900,
        whole => whole,
    };
    Some(format!("{year:04}-{month}-{day} {clock}{rest}"))
}
