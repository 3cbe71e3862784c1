//! Which lines of C, in the kernel's style, run together.
//!
//! A compiler gives no instruction of its own to a line such as `return err;`. Whether it has
//! run is then told by a neighbour that no branch parts it from.

/// After these, the next line may be left out, or be reached from elsewhere.
const BRANCHES: [&str; 13] = [
    "if", "else", "for", "while", "do", "switch", "case", "default", "return", "goto", "break",
    "continue", "",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineKind {
    /// It is blank, a comment, a label or a brace.
    Filler,
    /// It lies outside the functions, or is for the preprocessor.
    Declaration,
    /// Those with the same number run together.
    Statement(usize),
}

/// One for each line.
pub fn roles(text: &str) -> Vec<LineKind> {
    let (mut roles, mut stretch) = (Vec::new(), 0);
    let (mut in_function, mut in_comment) = (false, false);
    // The indent of a statement from which the next one follows, and the brackets still open.
    let (mut straight, mut open, mut is_unfinished) = (None, 0, false);
    for line in text.lines() {
        let code = line.trim();
        let is_comment = in_comment
            || (code.starts_with("/*") && !code.contains("*/"))
            || is_whole_comment(code);
        in_comment = is_comment && !code.starts_with("//") && !code.contains("*/");
        let code = code.split("/*").next().unwrap_or(code).trim_end();
        let word = code
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .unwrap_or_default();
        // The first line of `x ? y : z` may end with its colon too.
        let is_label =
            (code.strip_suffix(':')).is_some_and(|name| name.trim_end() == word || word == "case");
        let is_marker = is_label
            || code.trim_matches(['{', '}', ';', ' ']).is_empty()
            || code.trim_matches(['{', '}', ' ']) == "else";
        roles.push(if is_comment || code.is_empty() {
            LineKind::Filler
        } else if is_marker && !is_unfinished {
            in_function = line == "{" || (in_function && !line.starts_with('}'));
            straight = None;
            LineKind::Filler
        } else if !in_function || code.starts_with('#') {
            straight = None;
            LineKind::Declaration
        } else {
            let indent = line.len() - line.trim_start_matches('\t').len();
            if !is_unfinished {
                stretch += usize::from(straight != Some(indent));
                straight = Some(indent)
                    .filter(|_| !BRANCHES.contains(&word) || code.starts_with(['*', '(']));
            }
            open += code.matches('(').count() as isize - code.matches(')').count() as isize;
            is_unfinished = open > 0 || !code.ends_with([';', '{', ')']);
            // A loop that a macro makes.
            straight = straight.filter(|_| is_unfinished || code.ends_with(';'));
            LineKind::Statement(stretch)
        });
    }
    roles
}

/// The name of the last function that begins before the line with this number.
pub fn function_at(text: &str, number: u32) -> Option<&str> {
    let before = Vec::from_iter(text.lines().take(number as usize));
    let head = &before[..before.iter().rposition(|line| *line == "{")?];
    let first = head
        .iter()
        .rfind(|line| !line.starts_with([' ', '\t']) && line.contains('('))?;
    first.split('(').next()?.rsplit([' ', '*']).next()
}

/// Such as `return 0;`. A compiler makes one of all that are alike, and gives it the line of any.
pub fn is_bare_jump(line: &str) -> bool {
    let word = line
        .trim_start()
        .split([' ', ';'])
        .next()
        .unwrap_or_default();
    ["return", "goto", "break", "continue"].contains(&word) && !line.contains('(')
}

fn is_whole_comment(code: &str) -> bool {
    code.starts_with("//") || (code.starts_with("/*") && code.ends_with("*/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_in_the_function_that_begins_before_it() {
        let text = "int f(void)\n{\n\ta();\n}\nstatic struct s *\ng(int a,\n  int (*b)(void))\n{\n\tb();\n}";
        assert_eq!(
            [1, 3, 9].map(|line| function_at(text, line)),
            [None, Some("f"), Some("g")]
        );
    }

    #[test]
    fn a_branch_a_label_and_a_loop_each_begin_a_stretch() {
        let text = "int f(void)\n{\n\ta(1,\n\t  2);\n\t/* so\n\t * b();\n\t */\n\tif (x &&\n\t    y) {\n\t\tb();\n\t\treturn 1;\n\t}\n\
                    \tif (z)\n\t\tgoto out;\n\teach(i)\n\t\tc();\n\td();\nout:\n\treturn 0;\n}\nint g;";
        let letter = |role| match role {
            LineKind::Filler => '.',
            LineKind::Declaration => 'D',
            LineKind::Statement(number) => char::from(b'0' + number as u8),
        };
        assert_eq!(
            String::from_iter(roles(text).into_iter().map(letter)),
            "D.11...1122.34567.8.D"
        );
        let text = "{\n\ta = b ? C :\n\t\tD;\n\tcase E:\n\tf();\n}";
        assert_eq!(
            String::from_iter(roles(text).into_iter().map(letter)),
            ".11.2."
        );
    }
}
