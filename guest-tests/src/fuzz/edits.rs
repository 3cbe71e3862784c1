//! Changing a JSON file so that it stays JSON, since little else gets past its parser.

use arbitrary::{Result, Unstructured};
use manasim_device::exercise::fuzz::number;
use serde_json::{Value, json};

const MOST_EDITS: usize = 4;

pub fn edit(whole: &mut Value, input: &mut Unstructured) {
    let _ = (0..MOST_EDITS).try_for_each(|_| edit_once(whole, input));
}

fn edit_once(value: &mut Value, input: &mut Unstructured) -> Result<()> {
    let goes_deeper = input.ratio(7, 8)?;
    match value {
        Value::Array(items) => {
            let at = input.choose_index(items.len())?;
            match (goes_deeper, input.int_in_range(0..=2)?) {
                (true, _) => return edit_once(&mut items[at], input),
                (_, 0) => items.truncate(at),
                (_, 1) => drop(items.remove(at)),
                _ => items.push(items[at].clone()),
            }
        }
        Value::Object(fields) => {
            let key = input.choose_iter(fields.keys())?.clone();
            if goes_deeper {
                return edit_once(&mut fields[&key], input);
            }
            // Some keys are numbers.
            let moved = fields.remove(&key).unwrap_or_default();
            fields.insert(number(input)?.to_string(), moved);
        }
        Value::String(text) => {
            let kept = text.chars().take(input.int_in_range(0..=80)?);
            *text = String::from_iter(kept) + input.arbitrary::<&str>()?;
        }
        Value::Number(old) if old.is_f64() => {
            *value = json!(input.choose(&[0.0, -1.0, 1e-9, 1e19, f64::MAX, f64::MIN])?);
        }
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(_) | Value::Null => *value = number(input)?.into(),
    }
    Ok(())
}
