//! The functions of C in the kernel's style, where only their heads and their
//! braces begin in the first column.

pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    (text.split(|c: char| !c.is_alphanumeric() && c != '_')).filter(|word| !word.is_empty())
}

/// Lines count from 0.
fn function_around(source: &str, line: usize) -> Option<&str> {
    let before = Vec::from_iter(source.lines().take(line + 1));
    let lines = before.into_iter().rev();
    let mut inside = lines.take_while(|text| !text.starts_with('}'));
    let head = inside.find(|text| text.starts_with(char::is_alphabetic) && text.contains('('))?;
    head.split('(').next()?.rsplit([' ', '*']).next()
}

/// Each with its name, and a text that begins where the one before has ended.
pub fn functions(source: &str) -> impl Iterator<Item = (&str, &str)> {
    let texts = source.split("\n}");
    texts.filter_map(|text| Some((function_around(text, text.lines().count())?, text)))
}
