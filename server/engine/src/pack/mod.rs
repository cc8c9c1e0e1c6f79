//! A pack, mapped and ready to compute with.

pub(crate) mod container;
pub(crate) mod decoder_layer;
pub(crate) mod decoder_layout;
pub(crate) mod encoder;
pub(crate) mod encoder_layout;
mod key_frames;
mod precision;
mod reading;
pub(crate) mod sections;
pub(crate) mod table;

use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tealight_kernels::{KvCache, MappedFile, PAGE_TOKENS, PageLayout};

use self::container::{Checksum, Container, Kind};
pub use self::container::{PACK_VERSION, PackError};
use self::decoder_layout::Layout;
pub use self::encoder::EncoderModel;
pub use self::precision::{KvPrecision, Precision, WeightPrecision};
use self::sections::Sections;
use crate::families::{Design, ModelConfig};

pub(crate) const KIND: Kind = *b"TEALIGHT";
const TOWER: &str = "the tower in the pack";
const IN_MEMORY: &str = "the pack in memory";

#[derive(Serialize, Deserialize)]
pub(crate) struct Header<C> {
    pub config: C,
    pub precision: WeightPrecision,
}

pub struct Model {
    header: Header<ModelConfig>,
    pub(crate) container: Container,
    pub(crate) layout: Layout,
    key_frames: Vec<f32>,
    page_layout: OnceLock<PageLayout>,
}

impl Model {
    /// Checks the header and the size. The weights are read as they are first used.
    pub fn open(pack: &Path) -> Result<Self, PackError> {
        Self::new(Container::open(KIND, pack)?, pack)
    }

    pub(crate) fn in_memory(pack: MappedFile) -> Result<Self, PackError> {
        Self::new(Container::read(KIND, pack, IN_MEMORY.as_ref())?, IN_MEMORY.as_ref())
    }

    fn new(
        (Header { config, precision }, container): (Header<ModelConfig>, Container),
        pack: &Path,
    ) -> Result<Self, PackError> {
        let config = config.validated().map_err(|error| PackError::unusable(pack, error))?;
        let layout = Layout::of_version(&config, precision, container.version);
        container.prepare_for(layout.sections.bytes, pack)?;
        container.expect_sparse_reads(layout.sparse_bytes());
        let mut model = Self {
            header: Header { config, precision },
            container,
            layout,
            key_frames: Vec::new(),
            page_layout: OnceLock::new(),
        };
        model.use_key_frames(model.stored_key_frames().into());
        Ok(model)
    }

    pub fn config(&self) -> &ModelConfig {
        &self.header.config
    }

    pub fn weight_precision(&self) -> WeightPrecision {
        self.header.precision
    }

    /// The coarsest that is at least as fine as [`Self::weight_precision`].
    pub fn precision(&self) -> Precision {
        match self.header.precision {
            WeightPrecision::Q4 => Precision::Q4,
            WeightPrecision::Q6 | WeightPrecision::Q8 => Precision::Q8,
            WeightPrecision::F32 => Precision::F32,
        }
    }

    /// Q8 if any layer has it.
    pub fn kv_precision(&self) -> KvPrecision {
        if self.page_layout().has_8_bit_layers() { KvPrecision::Q8 } else { KvPrecision::F16 }
    }

    pub fn kv_bytes_per_token(&self) -> usize {
        self.page_layout().page_bytes() / PAGE_TOKENS
    }

    pub(crate) fn page_layout(&self) -> &PageLayout {
        self.page_layout.get_or_init(|| self.config().page_layout(&self.key_frames))
    }

    pub(crate) fn kv_cache(&self, pages: usize) -> std::io::Result<KvCache> {
        KvCache::of_layout(self.page_layout().clone(), pages)
    }

    pub(crate) fn use_key_frames(&mut self, frames: Vec<f32>) {
        (self.key_frames, self.page_layout) = (frames, OnceLock::new());
    }

    /// Pages in 8 bits mean nothing in another frame. `None` in f16.
    pub(crate) fn key_frames_checksum(&self) -> Option<Checksum> {
        let bytes: &[u8] = bytemuck::cast_slice(&self.key_frames);
        (self.kv_precision() == KvPrecision::Q8).then(|| Sha256::digest(bytes).into())
    }

    pub(crate) fn stored_key_frames(&self) -> &[f32] {
        bytemuck::cast_slice(&self.container.data()[self.layout.key_frames.clone()])
    }

    /// The encoder that turns an image's tiles into rows, if the model reads images.
    pub fn tower(&self) -> Result<Option<EncoderModel>, PackError> {
        let open = |bytes: &Range<usize>| {
            EncoderModel::new(
                self.container.inner(encoder::KIND, bytes.start, TOWER.as_ref())?,
                TOWER.as_ref(),
            )
        };
        self.layout.tower.as_ref().map(open).transpose()
    }

    /// Starts to read the weights in the background, so that the first request waits less for slow storage.
    pub fn read_ahead(&self) {
        self.container.read_ahead(self.layout.working_set());
    }

    /// Reads all the weights now, so that no request waits for the disk.
    pub fn make_resident(&self) {
        self.container.make_resident(self.layout.sparse_bytes().start);
    }

    /// Tells models apart, fine-tunes too, from the header and the start of each layer's first matrix.
    pub(crate) fn fingerprint(&self) -> Checksum {
        let starts = self
            .layout
            .layers
            .iter()
            .map(|layer| &self.container.data()[layer.mixer_block.input.bytes.clone()]);
        let samples = starts.map(|matrix| &matrix[..matrix.len().min(8192)]);
        samples.fold(Sha256::new_with_prefix(self.container.checksum), Sha256::chain_update).finalize().into()
    }
}

impl Design {
    /// What a pack of any kind holds. It checks what opening the pack checks.
    pub fn of_pack(pack: &Path) -> Result<(Self, WeightPrecision), PackError> {
        let file = MappedFile::open(pack).map_err(|error| PackError::unusable(pack, error))?;
        if file.starts_with(&encoder::KIND) {
            let model = EncoderModel::new(Container::read(encoder::KIND, file, pack)?, pack)?;
            return Ok((Self::Encoder(model.config().clone()), model.precision()));
        }
        let model = Model::new(Container::read(KIND, file, pack)?, pack)?;
        Ok((Self::Language(model.header.config), model.header.precision))
    }

    /// Those that it can be packed at.
    pub fn precisions(&self) -> &'static [WeightPrecision] {
        match self {
            Self::Language(_) => {
                &[WeightPrecision::Q8, WeightPrecision::Q6, WeightPrecision::Q4, WeightPrecision::F32]
            }
            Self::Encoder(_) => &[WeightPrecision::Q8, WeightPrecision::F32],
        }
    }

    pub fn parameters(&self) -> usize {
        self.sections(WeightPrecision::F32).parameters()
    }

    /// The size in bytes of the file that [`Self::pack`] writes.
    pub fn packed_size(&self, precision: WeightPrecision) -> u64 {
        let data_len = self.sections(precision).bytes;
        (self.pack_head(precision, data_len).len() + data_len) as u64
    }

    /// How much of its pack is a table that need not be in memory, since requests read only their tokens' rows.
    pub fn sparse_bytes(&self, precision: WeightPrecision) -> u64 {
        self.language().map_or(0, |config| Layout::new(config, precision).sparse_bytes().len() as u64)
    }

    pub(crate) fn sections(&self, precision: WeightPrecision) -> Sections {
        match self {
            Self::Language(config) => Layout::new(config, precision).sections,
            Self::Encoder(config) => encoder_layout::Layout::new(config, precision).sections,
        }
    }

    /// All of a pack that comes before its data.
    pub(crate) fn pack_head(&self, precision: WeightPrecision, data_len: usize) -> Vec<u8> {
        let mut head = Vec::new();
        match self {
            Self::Language(config) => {
                container::write_head(KIND, &Header { config, precision }, data_len, &mut head)
            }
            Self::Encoder(config) => {
                container::write_head(encoder::KIND, &Header { config, precision }, data_len, &mut head)
            }
        }
        .expect("a configuration can be written to memory");
        head
    }
}
