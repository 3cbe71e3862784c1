//! The lines of a C file as the preprocessor takes them.

/// Continued lines are joined. Comments, empty lines and spare spaces are gone.
pub fn logical_lines(file: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(file).replace("\\\n", "");
    let (mut rest, mut code) = (text.as_str(), String::new());
    while let Some(first) = rest.chars().next() {
        if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").map_or("", |(_, after)| after);
            code.push(' ');
        } else if rest.starts_with("//") {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
        } else {
            let length = match first {
                '"' | '\'' => literal_length(rest, first),
                _ => first.len_utf8(),
            };
            code.push_str(&rest[..length]);
            rest = &rest[length..];
        }
    }
    let lines = code.lines();
    let lines = lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    lines.filter(|line| !line.is_empty()).collect()
}

/// One that is not closed ends with its line.
fn literal_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (at, c) in text.char_indices().skip(1) {
        if c == '\n' || (c == quote && !is_escaped) {
            return at + 1;
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    text.len()
}

fn directive(line: &str) -> &str {
    let rest = line.strip_prefix('#').unwrap_or_default().trim_start();
    let mut words = rest.split(|c: char| !c.is_ascii_alphabetic());
    words.next().unwrap_or_default()
}

/// Whether it is an `#else`, an `#elif` or an `#endif`.
pub fn ends_group(line: &str) -> bool {
    let name = directive(line);
    name.starts_with("el") || name == "endif"
}

/// The innermost conditional that is still open after `lines`, in words.
pub fn open_condition(lines: &[String]) -> Option<String> {
    let mut open = Vec::new();
    for line in lines {
        match directive(line) {
            "if" | "ifdef" | "ifndef" => open.push(format!("`{line}`")),
            "else" => {
                let condition = open.pop().unwrap_or_default();
                open.push(format!("the `#else` of {condition}"));
            }
            "elif" | "elifdef" | "elifndef" => {
                open.pop();
                open.push(format!("`{line}`"));
            }
            "endif" => drop(open.pop()),
            _ => {}
        }
    }
    open.pop()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_go_and_what_only_looks_like_one_stays() {
        let text = "/* a\n#if 0\n */\n# if A /* b */ && \\\n\tB\n\nf(\"/*\\\"\", '\"'); // c\n#else\ng();\n#endif\n";
        let lines = logical_lines(text.as_bytes());
        assert_eq!(lines[..2], ["# if A && B", "f(\"/*\\\"\", '\"');"]);
        let condition = |count| open_condition(&lines[..count]);
        assert_eq!(condition(2).unwrap(), "`# if A && B`");
        assert_eq!(condition(4).unwrap(), "the `#else` of `# if A && B`");
        assert_eq!([condition(0), condition(5)], [None, None]);
    }
}
