//! How a command of uverbs is described.

pub struct Command {
    pub name: &'static str,
    pub way: Way,
    /// The kind of object that it makes or changes. It is empty for a query.
    pub kind: &'static str,
    /// The device that serves it.
    pub device: &'static str,
    /// In their order, with no padding between them.
    pub fields: &'static [&'static [Field]],
    /// In bytes, without the driver's part.
    pub answer_size: u16,
    /// The word of the answer that has the new handle. With none, its object is the first that it is given.
    pub handle_at: Option<usize>,
    pub driver: DriverPart,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// With the kernel's number, as is the next.
    Write(u32),
    Extended(u32),
    /// An object and its method. The fields are its attributes.
    Method([u16; 2]),
}

/// What `rdma/mana-abi.h` adds to a command.
pub struct DriverPart {
    pub fields: &'static [Field],
    pub answer_size: u16,
    /// It tells the driver which layout this is.
    pub qp_type: u8,
    /// A command that must have come before.
    pub after: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub struct Field {
    /// One with no name cannot be changed.
    pub name: &'static str,
    /// In bytes.
    pub size: usize,
    pub usual: Usual,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usual {
    Number(i64),
    /// Each bit means something by itself.
    Flags(i64),
    /// What that command makes. Objects with another number are apart, and 0 takes that of their user.
    Object(&'static str, u8),
    /// The address of a buffer.
    Memory,
    QpType,
    GidIndex,
    DmaBuf,
    /// An attribute that gets the new handle.
    NewHandle,
    /// An attribute that gets a key.
    Key,
}

impl Command {
    pub fn core_fields(&self) -> impl Iterator<Item = &'static Field> + use<> {
        self.fields.iter().copied().flatten()
    }
}
