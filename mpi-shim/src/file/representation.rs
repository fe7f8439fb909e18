//! Data representations: how elements are stored in a file.
#![forbid(unsafe_code)]

use std::sync::Arc;

use crate::datatype::{Basic, Buffer, Datatype};
use crate::error::Result;

/// Converts between the first so many elements of a buffer and their stored form.
pub type Convert = Box<dyn Fn(Buffer<'_>, usize, &mut [u8]) -> Result<()> + Send + Sync>;

/// A representation that is not the one in memory. Its functions run on the application's threads.
pub struct Conversion {
    /// The bytes of an element in the file.
    pub size_of: Box<dyn Fn(Basic) -> Result<usize> + Send + Sync>,
    /// From memory to the file; `None` copies.
    pub encode: Option<Convert>,
    /// From the file to memory; `None` copies.
    pub decode: Option<Convert>,
}

pub(super) struct Representation {
    name: Vec<u8>,
    conversion: Option<Conversion>,
}

impl Representation {
    pub fn new(name: &[u8], conversion: Option<Conversion>) -> Arc<Self> {
        let name = name.into();
        Arc::new(Self { name, conversion })
    }

    pub fn native() -> Arc<Self> {
        Self::new(b"native", None)
    }

    /// Those that the standard defines.
    pub fn predefined() -> Vec<Arc<Self>> {
        let external32 = Conversion {
            size_of: Box::new(|element| Ok(element.datatype().external_size())),
            encode: Some(Box::new(|buffer, _, stored| {
                buffer.pack_external(stored.into(), &mut 0)
            })),
            decode: Some(Box::new(|buffer, elements, stored| {
                buffer.unpack_external_elements(stored, elements);
                Ok(())
            })),
        };
        vec![
            Self::native(),
            Self::new(b"internal", None),
            Self::new(b"external32", Some(external32)),
        ]
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn conversion(&self) -> Option<&Conversion> {
        self.conversion.as_ref()
    }

    /// A datatype with the size, bounds and layout that `datatype` has in the file.
    pub fn stored(&self, datatype: &Datatype) -> Result<Datatype> {
        match &self.conversion {
            Some(conversion) => datatype.stored(&conversion.size_of),
            None => Ok(datatype.clone()),
        }
    }
}
