//! What stays of a message from run to run.

/// Leaves out the words that are or hold a number or an address, and a function's offset.
pub fn without_numbers(text: &str) -> String {
    let words = text
        .split_whitespace()
        .map(|word| word.split("+0x").next().unwrap_or(word));
    Vec::from_iter(words.filter(|word| !is_number(word))).join(" ")
}

fn is_number(word: &str) -> bool {
    let core = word.trim_matches(|c: char| !c.is_alphanumeric() && c != '_');
    let is_digit = |c: char| c.is_ascii_digit();
    // `ipv6_rcv` is a name. `mana_0` and `mana_en.c:372` are not.
    let is_name = core.contains('_') && is_identifier(core) && {
        let last = core.rsplit('_').next().unwrap_or_default();
        last.is_empty() || !last.chars().all(is_digit)
    };
    let is_address = core.len() >= 8 && core.chars().all(|c| c.is_ascii_hexdigit());
    is_address || (core.contains(is_digit) && !is_name)
}

pub fn is_identifier(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[test]
fn lines_tasks_and_addresses_go_and_names_stay() {
    let text = "at mana/mana_en.c:372! in ipv6_rcv+0x1/0x2, mana_wq/12/0x2 ffffffffffffffff mana_0: GET_V2,";
    assert_eq!(without_numbers(text), "at in ipv6_rcv GET_V2,");
}
