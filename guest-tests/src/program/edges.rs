//! The values at which code that takes a number tends to go wrong.

/// For a field of so many `bits`, the most telling first. A negative one counts down from the largest.
pub fn edges_of(usual: i64, bits: u32) -> Vec<i64> {
    let near = [0, -1, usual.saturating_add(1), 1, usual - 1];
    // These overflow a narrower type, a product with a size, or a sign.
    let far = [8, 16, 22, 26, 31, 32].map(|bit| 1 << bit);
    let fits = |value: &i64| bits >= 63 || *value < 1 << bits;
    let mut edges = Vec::new();
    for value in near.into_iter().chain(far).filter(fits) {
        edges.extend((value != usual && !edges.contains(&value)).then_some(value));
    }
    edges
}

/// For a structure of `usual` bytes, which is given in words of 8: none, too few and too many.
pub fn lengths(usual: u16) -> impl Iterator<Item = u16> {
    let none = (usual > 0).then_some(0);
    let short = (usual > 8).then(|| usual - 8);
    none.into_iter().chain(short).chain([usual + 8])
}

#[test]
fn edges_fit_their_field_and_differ_from_the_usual_value() {
    assert_eq!(edges_of(1, 8), [0, -1, 2]);
    assert_eq!(edges_of(40, 16), [0, -1, 41, 1, 39, 256]);
    assert!(edges_of(0, 64).contains(&(1 << 32)) && !edges_of(0, 32).contains(&(1 << 32)));
}
