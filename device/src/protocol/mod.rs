//! The layouts that the driver and the device exchange, under the driver's names.
//!
//! Request and reply structures leave out their headers, so their sizes are 40
//! and 32 bytes below those of the driver's.

// A layout names every field and value, whether or not the model acts on it.
#![allow(dead_code, non_camel_case_types, clippy::upper_case_acronyms)]

/// Defines structures without padding, and asserts each one's `[size]`.
///
/// `[size, from N]` marks a request whose first version has only `N` bytes.
macro_rules! layouts {
    ($(
        $(#[$meta:meta])*
        struct $name:ident[$size:literal $(, from $oldest:literal)?] {
            $($(#[$field_meta:meta])* $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() == $size);

        impl $crate::protocol::Layout for $name {
            $(const OLDEST_SIZE: usize = $oldest;)?
            const FIELDS: &[$crate::protocol::Field] = &[$($crate::protocol::Field {
                name: stringify!($field),
                start: 8 * std::mem::offset_of!($name, $field),
                width: 8 * size_of::<$type>(),
                count: {
                    #[allow(unused_imports)]
                    use $crate::protocol::field::PlainNumber;
                    $crate::protocol::field::Shape::<$type>::COUNT
                },
                object: {
                    #[allow(unused_imports)]
                    use $crate::protocol::field::PlainNumber;
                    <$type>::OBJECT
                },
                names: {
                    #[allow(unused_imports)]
                    use $crate::protocol::field::PlainNumber;
                    <$type>::NAMES
                },
            },)*];
        }
    )*};
}

/// Defines enums that can hold values they have no name for.
macro_rules! open_enums {
    ($(
        $(#[$meta:meta])*
        enum $name:ident: $repr:ident {
            $($(#[$value_meta:meta])* $variant:ident = $value:tt,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[open_enum::open_enum]
        #[repr($repr)]
        #[derive(Clone, Copy, Debug)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        pub enum $name { $($(#[$value_meta])* $variant = $value,)* }

        impl $name {
            pub const NAMES: $crate::protocol::Names =
                &[$((stringify!($variant), Self::$variant.0 as u64),)*];
        }
    )*};
}

/// Defines the numbers by which the driver names objects.
macro_rules! names {
    ($($name:ident($repr:ident) = $kind:literal;)*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        pub struct $name(pub $repr);

        impl Layout for $name {}

        impl $name {
            pub const OBJECT: Option<&str> = Some($kind);
        }

        impl Name for $name {
            type Raw = $repr;
            const KIND: &str = $kind;

            fn new(raw: $repr) -> Self {
                Self(raw)
            }

            fn raw(self) -> $repr {
                self.0
            }
        }
    )*};
}

pub mod bootstrap;
pub mod catalog;
pub mod eth;
mod field;
pub mod gdma;
pub mod message;
pub mod object;
pub mod queue;
pub mod rnic;
pub mod rnic_queue;
pub mod roce;
pub mod status;

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::field::{Field, Names};

/// The unit of DMA pages, HWC rings and doorbell pages.
pub const PAGE_SIZE: u64 = 4096;

pub trait Layout: Sized + FromBytes + IntoBytes + Immutable {
    /// Fields beyond this size read as zero when an older driver omits them.
    const OLDEST_SIZE: usize = size_of::<Self>();
    const FIELDS: &[Field] = &[];

    /// The name and value of each field.
    fn numbers(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let fields = Self::FIELDS.iter();
        fields.filter_map(|field| Some((field.name, field.get(self.as_bytes())?)))
    }
}

/// A typed id or handle.
pub trait Name: Copy + Ord {
    type Raw: Into<u64>;
    /// What messages call the object.
    const KIND: &str;

    fn new(raw: Self::Raw) -> Self;
    fn raw(self) -> Self::Raw;
}

names! {
    EqId(u32) = "EQ";
    CqId(u32) = "CQ";
    SqId(u32) = "SQ";
    RqId(u32) = "RQ";
    PdId(u32) = "PD";
    DoorbellPage(u32) = "doorbell page";
    MemKey(u32) = "memory key";
    RegionHandle(u64) = "DMA region";
    PdHandle(u64) = "PD handle";
    MrHandle(u64) = "MR";
    DmHandle(u64) = "device memory";
    VportHandle(u64) = "vPort";
    FilterHandle(u64) = "filter";
    WqHandle(u64) = "WQ object";
    AdapterHandle(u64) = "RDMA adapter";
    CqHandle(u64) = "CQ handle";
    QpHandle(u64) = "QP";
}
