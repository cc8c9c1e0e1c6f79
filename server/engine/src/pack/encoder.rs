//! An encoder's pack, mapped and ready to compute with.

use std::path::Path;

use tealight_kernels::MappedFile;

use super::container::{Container, Kind};
use super::encoder_layout::Layout;
use super::{Header, IN_MEMORY, PackError, WeightPrecision};
use crate::families::{EncoderConfig, offset_bucket};

pub(crate) const KIND: Kind = *b"TEAENCOD";

pub struct EncoderModel {
    header: Header<EncoderConfig>,
    pub(crate) container: Container,
    pub(crate) layout: Layout,
    /// For each head, what attention adds at each offset. Empty in most families.
    pub(crate) offset_biases: Vec<f32>,
}

impl EncoderModel {
    /// Checks the header and the size. The weights are read as they are first used.
    pub fn open(pack: &Path) -> Result<Self, PackError> {
        Self::new(Container::open(KIND, pack)?, pack)
    }

    pub(crate) fn in_memory(pack: MappedFile) -> Result<Self, PackError> {
        Self::new(Container::read(KIND, pack, IN_MEMORY.as_ref())?, IN_MEMORY.as_ref())
    }

    pub(super) fn new(
        (Header { config, precision }, container): (Header<EncoderConfig>, Container),
        pack: &Path,
    ) -> Result<Self, PackError> {
        let config = config.validated().map_err(|error| PackError::unusable(pack, error))?;
        let layout = Layout::new(&config, precision);
        container.prepare_for(layout.sections.bytes, pack)?;
        let (heads, reach) = (config.body.query_heads, config.max_tokens as isize - 1);
        let offset_biases = layout.offsets.iter().flat_map(|table| {
            let table = container.floats(table);
            (0..heads).flat_map(move |head| {
                (-reach..=reach).map(move |offset| table[offset_bucket(offset) * heads + head])
            })
        });
        Ok(Self {
            offset_biases: offset_biases.collect(),
            header: Header { config, precision },
            container,
            layout,
        })
    }

    pub fn config(&self) -> &EncoderConfig {
        &self.header.config
    }

    pub fn precision(&self) -> WeightPrecision {
        self.header.precision
    }

    /// Reads all the weights now, so that no request waits for the disk.
    pub fn make_resident(&self) {
        self.container.make_resident(self.layout.sections.bytes);
    }

    /// Starts to read the layers in the background. The table of words is read only where it is used.
    pub fn read_ahead(&self) {
        self.container.read_ahead(std::iter::once(self.layout.words.bytes.end..self.layout.sections.bytes));
    }
}
