//! The plain filters of `device_is`, for which jq would take many times longer to start than all the rest.
//!
//! These are paths and comparisons, joined by `and` and `or`. Each function returns `None` for
//! anything else, and wherever jq would convert a value or complain. jq then gets the filter.

use serde_json::Value;

/// jq counts in floating point.
const EXACT: u64 = 1 << 52;

/// The result, if that is null, a boolean or a count.
pub fn apply(filter: &str, status: &Value) -> Option<Value> {
    if !filter.contains(" and ") && !filter.contains(" or ") {
        let result = term(filter, status)?;
        let is_plain = result.is_null() || result.is_boolean() || count(&result).is_some();
        return is_plain.then_some(result);
    }
    // Every term is looked at, since a mistake in any of them fails jq.
    let mut any = false;
    for alternative in filter.split(" or ") {
        let mut all = true;
        for text in alternative.split(" and ") {
            // A pipe would bind less tightly than the words around it.
            if text.contains('|') {
                return None;
            }
            all &= !matches!(term(text, status)?, Value::Null | Value::Bool(false));
        }
        any |= all;
    }
    Some(any.into())
}

fn term(text: &str, status: &Value) -> Option<Value> {
    let words = Vec::from_iter(text.split(' '));
    let left = follow(words[0], status)?;
    match words[1..] {
        [] => Some(left.clone()),
        [operator, right] if operator != "|" => compare(left, operator, &literal(right)?),
        [operator, first, "+", second] => {
            let sum = count(&literal(first)?)? + count(&literal(second)?)?;
            compare(left, operator, &sum.into())
        }
        ["|", call] => {
            let wanted = literal(call.strip_prefix("index(")?.strip_suffix(')')?)?;
            let (wanted, list) = (wanted.as_str()?, left.as_array()?);
            Some(list.iter().position(|item| item == wanted).into())
        }
        _ => None,
    }
}

/// A path such as `.ports[0].counters`.
fn follow<'a>(path: &str, mut value: &'a Value) -> Option<&'a Value> {
    for part in path.strip_prefix('.')?.split('.') {
        let (name, index) = match part.split_once('[') {
            Some((name, rest)) => (name, Some(literal(rest.strip_suffix(']')?)?)),
            None => (part, None),
        };
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name || !(value.is_object() || value.is_null()) {
            return None;
        }
        value = &value[name];
        if let Some(index) = index {
            if !(value.is_array() || value.is_null()) {
                return None;
            }
            value = &value[usize::try_from(count(&index)?).ok()?];
        }
    }
    Some(value)
}

fn literal(text: &str) -> Option<Value> {
    let value: Value = serde_json::from_str(text).ok()?;
    let is_plain = match &value {
        Value::Null | Value::Bool(_) | Value::String(_) => true,
        Value::Number(_) => count(&value).is_some(),
        Value::Array(list) => list.is_empty(),
        Value::Object(_) => false,
    };
    is_plain.then_some(value)
}

fn count(value: &Value) -> Option<u64> {
    value.as_u64().filter(|&number| number < EXACT)
}

fn compare(left: &Value, operator: &str, right: &Value) -> Option<Value> {
    if left.is_number() {
        count(left)?;
    }
    let holds = match operator {
        "==" => left == right,
        "!=" => left != right,
        "<" => count(left)? < count(right)?,
        "<=" => count(left)? <= count(right)?,
        ">" => count(left)? > count(right)?,
        ">=" => count(left)? >= count(right)?,
        _ => return None,
    };
    Some(holds.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn applied(filter: &str) -> Option<String> {
        let status = json!({
            "state": "idle", "n": 2, "rdma": null, "chance": 1.0, "up": false,
            "ports": [{ "frames": 7 }], "addresses": ["a", "b"], "findings": [],
        });
        apply(filter, &status).map(|result| result.to_string())
    }

    #[test]
    fn plain_filters_give_what_jq_gives() {
        for (filter, result) in [
            (".n", "2"),
            (".up", "false"),
            (".ports[3].frames", "null"),
            (".ports[0].frames > 4 + 3", "false"),
            (".ports[0].frames >= 7", "true"),
            (r#".rdma.pairs[0].state == "RTS""#, "false"),
            (".rdma.pairs != []", "true"),
            (r#".n == "2""#, "false"),
            (".findings == [] and .n", "true"),
            (".n == 2 or .up and .rdma", "true"),
            (".up and .n or .n < 2", "false"),
            (r#".addresses | index("a")"#, "0"),
            (r#".addresses | index("c")"#, "null"),
        ] {
            assert_eq!(applied(filter).as_deref(), Some(result), "{filter}");
        }
    }

    #[test]
    fn all_else_is_left_to_jq() {
        for filter in [
            "",
            ".",
            ".state",
            ".n.deeper == null",
            ".state[0] == null",
            ".ports[-1].frames",
            ".ports[].frames",
            ".rdma.count < 1",
            ".chance == 1",
            ".n == 2.0",
            ".n-1",
            ".n == 2 or oops",
            r#".state == "idle or .n""#,
            r#".state == "\(.state)""#,
            r#".addresses | index("a") and .n"#,
            r#".state | index("d")"#,
        ] {
            assert_eq!(applied(filter), None, "{filter}");
        }
    }
}
