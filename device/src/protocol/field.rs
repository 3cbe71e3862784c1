//! The fields of layouts by name, for fault rules, the ledger and the trace.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: &'static str,
    /// In bits, as is `width`.
    pub start: usize,
    pub width: usize,
    /// Of the elements of an array, and else 1.
    pub count: usize,
    /// The kind of object that it names, if any.
    pub object: Option<&'static str>,
    pub names: Names,
}

/// The values that have names.
pub type Names = &'static [(&'static str, u64)];

/// Typed ids and enums have constants of these names too, which take precedence.
pub trait PlainNumber {
    const OBJECT: Option<&str> = None;
    const NAMES: Names = &[];
    const COUNT: usize = 1;
}

impl<T> PlainNumber for T {}

/// Tells how many elements a `T` has.
pub struct Shape<T>(std::marker::PhantomData<T>);

impl<T, const N: usize> Shape<[T; N]> {
    pub const COUNT: usize = N;
}

impl Field {
    /// `width` bits that lie `shift` bits into the word at byte `offset`.
    pub const fn bits(name: &'static str, offset: usize, shift: usize, width: usize) -> Self {
        Self {
            name,
            start: 8 * offset + shift,
            width,
            count: 1,
            object: None,
            names: &[],
        }
    }

    pub const fn with_names(self, names: Names) -> Self {
        Self { names, ..self }
    }

    /// The same bits of `whole`, where they were placed from the start.
    pub const fn within(self, whole: Self) -> Self {
        Self {
            start: self.start + whole.start,
            ..self
        }
    }

    /// The same field of a layout that lies `offset` bytes in.
    pub const fn after(self, offset: usize) -> Self {
        Self {
            start: self.start + 8 * offset,
            ..self
        }
    }

    /// There is none past the end, or if it is too wide for a number.
    pub fn element(self, index: usize) -> Option<Self> {
        let width = self.width / self.count;
        (index < self.count && width <= 64).then(|| Self {
            start: self.start + index * width,
            width,
            count: 1,
            ..self
        })
    }

    pub fn is_reserved(&self) -> bool {
        self.name.starts_with("reserved") || self.name == "deprecated"
    }

    /// As a number, a longer field is its first 64 bits.
    pub fn mask(&self) -> u64 {
        u64::MAX >> (64 - self.width.min(64))
    }

    pub fn bytes(&self) -> std::ops::Range<usize> {
        self.start / 8..(self.start + self.width).div_ceil(8)
    }

    fn word(&self, bytes: &[u8]) -> Option<u64> {
        let bytes = bytes.get(self.bytes())?;
        Some(
            bytes
                .iter()
                .take(8)
                .rev()
                .fold(0, |word, &byte| word << 8 | u64::from(byte)),
        )
    }

    /// `None` if `bytes` end before it does.
    pub fn get(&self, bytes: &[u8]) -> Option<u64> {
        Some(self.word(bytes)? >> (self.start % 8) & self.mask())
    }

    /// Returns whether `bytes` hold it.
    pub fn set(&self, bytes: &mut [u8], value: u64) -> bool {
        let Some(word) = self.word(bytes) else {
            return false;
        };
        let (mask, value) = (self.mask() << (self.start % 8), value << (self.start % 8));
        let word = (word & !mask | value & mask).to_le_bytes();
        bytes[self.bytes()]
            .iter_mut()
            .zip(word)
            .for_each(|(byte, new)| *byte = new);
        true
    }
}
