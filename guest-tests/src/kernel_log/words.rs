//! What stays of a message from run to run.

use std::cmp::Reverse;
use std::sync::LazyLock;

use nix::errno::Errno;

/// Leaves out the words that are or hold a number or an address, and a function's offset.
pub fn without_numbers(text: &str) -> String {
    let words = text
        .split_whitespace()
        .map(|word| word.split("+0x").next().unwrap_or(word));
    Vec::from_iter(words.filter(|word| !is_number(word))).join(" ")
}

/// The same with an N for each, so that it still reads as it did.
pub fn with_numbers_as_n(text: &str) -> String {
    let is_border = |c: char| !c.is_alphanumeric() && c != '_';
    let plain = |part: &str| match part.trim_end_matches(is_border) {
        word if is_number(word) => format!("N{}", &part[word.len()..]),
        _ => part.to_owned(),
    };
    text.split_inclusive(is_border).map(plain).collect()
}

/// Puts one word for each errno that is given by its name or its text.
pub fn without_errnos(text: &str) -> String {
    static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let known = (1..=133)
            .map(Errno::from_raw)
            .filter(|&it| it != Errno::UnknownErrno);
        let words = known.flat_map(|errno| {
            let text = std::io::Error::from(errno).to_string();
            [
                format!("{errno:?}"),
                text.split(" (os").next().unwrap_or_default().into(),
            ]
        });
        let mut words = Vec::from_iter(words);
        // One text begins with another.
        words.sort_by_key(|word| Reverse(word.len()));
        words
    });
    WORDS.iter().fold(text.to_owned(), |text, word| {
        text.replace(word, "(an error)")
    })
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
    assert_eq!(
        with_numbers_as_n("mana_ib_x: err=-22, 0x1f"),
        "mana_ib_x: err=-N, N"
    );
    assert_eq!(
        without_errnos("a: EINVAL; No such device or address"),
        "a: (an error); (an error)"
    );
}
