//! The functions and declarations of C in the kernel's style, where only their heads and their
//! braces begin in the first column.

pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    (text.split(|c: char| !c.is_alphanumeric() && c != '_')).filter(|word| !word.is_empty())
}

/// Lines count from 0.
pub fn function_around(source: &str, line: usize) -> Option<&str> {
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

/// For a line outside the functions, the name by which code uses what it declares.
pub fn declared_at(source: &str, line: usize) -> Option<&str> {
    let before = Vec::from_iter(source.lines().take(line + 1));
    let is_head = |text: &&&str| text.starts_with(|c: char| c.is_alphabetic() || c == '#');
    let head = before.iter().rfind(is_head)?;
    match words(head).next()? {
        "define" => words(head).nth(1),
        "enum" => words(before.last()?).next().filter(|word| *word != "enum"),
        _ if head.starts_with('#') => None,
        _ => words(head.split(['{', '=', '(', '[', ';']).next()?).next_back(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_belongs_to_the_function_above_it_until_that_ends() {
        let source = "static int *\nf(int a,\n  int b)\n{\n\tg(a);\nout:\n\tb++;\n}\nint x;\n";
        let names = [4, 6, 8].map(|line| function_around(source, line));
        assert_eq!(names, [Some("f"), Some("f"), None]);
    }

    #[test]
    fn a_field_goes_by_its_structure_and_a_constant_by_itself() {
        let source = "#define A(x) \\\n\t(x)\nstruct b {\n\tint f;\n};\nenum e {\n\tC = 1,\n};\n\
                      static const struct s d[] = {\n\t.f = 1,\n};\n#include <e.h>\n";
        let names = [1, 3, 6, 9, 11].map(|line| declared_at(source, line).unwrap_or("-"));
        assert_eq!(names, ["A", "b", "C", "d", "-"]);
    }
}
