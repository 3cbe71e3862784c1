//! The fields, flags and values that a rule names in `match` and `set`.

use super::flags::flags_of;
use super::site::Site;
use super::text::{Given, Number, Values, flatten, look_up};
use crate::protocol::Field;

/// A value for a field, or for a flag in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setting {
    pub field: Field,
    /// All of the field, or the flag.
    pub bits: Field,
    pub value: u64,
}

/// Whole fields come first, so that a flag can amend one.
pub fn settings(
    what: &str,
    site: Site,
    given: &Values,
    fields: &[Field],
) -> Result<Vec<Setting>, String> {
    let is_empty = |value: &Given| matches!(value, Given::Flags(flags) if flags.is_empty());
    if let Some((name, _)) = given.iter().find(|(_, value)| is_empty(value)) {
        return Err(format!("{name} needs a value or a flag"));
    }
    let mut settings = Vec::new();
    for (name, number) in flatten(given) {
        let (field, bits) = place(what, site, &name, fields)?;
        if settings
            .iter()
            .any(|known: &Setting| known.bits.start == bits.start && known.bits.width == bits.width)
        {
            return Err(format!("{name} is given twice"));
        }
        let value = value_of(&name, &bits, number)?;
        settings.push(Setting { field, bits, value });
    }
    settings.sort_by_key(|setting| setting.bits != setting.field);
    Ok(settings)
}

/// Finds `FIELD`, `FIELD[INDEX]`, `FIELD.FLAG`, `FIELD.BIT` or `FLAG`.
fn place(what: &str, site: Site, name: &str, fields: &[Field]) -> Result<(Field, Field), String> {
    let whole = fields.iter().map(|&field| (field.name, (field, field)));
    let flags = |field: Field| {
        let flags = flags_of(site, &field).into_iter();
        flags.map(move |flag| (flag.name, (field, flag.within(field))))
    };
    if let Some((name, index)) = name.strip_suffix(']').and_then(|it| it.split_once('[')) {
        let (field, _) = look_up(what, name, whole)?;
        let element = index.parse().ok().and_then(|index| field.element(index));
        let lacks = || {
            format!(
                "{name} has no element {index} that is a number; it has {}",
                field.count
            )
        };
        return Ok((field, element.ok_or_else(lacks)?));
    }
    let Some((name, flag)) = name.split_once('.') else {
        return look_up(
            what,
            name,
            whole.chain(fields.iter().copied().flat_map(flags)),
        );
    };
    let (field, _) = look_up(what, name, whole)?;
    let last = field.width - 1;
    match flag.parse() {
        Ok(bit) if bit <= last => Ok((field, Field::bits(field.name, 0, bit, 1).within(field))),
        Ok(bit) => Err(format!("{name} has the bits 0 to {last}, not {bit}")),
        Err(_) => look_up(&format!("flag of {name}"), flag, flags(field))
            .map_err(|error| format!("{error}; a bit's number, 0 to {last}, will do too")),
    }
}

/// A number, or one of the names that `field` has for its values.
pub fn value_of(key: &str, field: &Field, number: &Number) -> Result<u64, String> {
    match number {
        &Number::Switch(is_on) => Ok(is_on.into()),
        Number::Text(word) if word.eq_ignore_ascii_case("true") => Ok(1),
        Number::Text(word) if word.eq_ignore_ascii_case("false") => Ok(0),
        Number::Text(word) if !field.names.is_empty() && word.starts_with(char::is_alphabetic) => {
            look_up(
                &format!("value of {key}"),
                word,
                field.names.iter().copied(),
            )
        }
        _ => number.within(key, field.mask()),
    }
}
