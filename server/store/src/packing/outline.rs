//! What a model is, found without packing it.

use tealight_engine::{Design, WeightPrecision};

use super::forecast::Forecast;
use super::{design, plan, preview};
use crate::error::Result;
use crate::manifest::layout::{self, CONFIG};
use crate::sources::folder::Folder;
use crate::sources::locate::Located;
use crate::{Source, Store};

pub struct Outline {
    pub name: String,
    pub design: Design,
    /// `None` unless the source is a pack.
    pub pack: Option<(WeightPrecision, Forecast)>,
}

impl Store {
    /// Downloads no weights but an adapter's, or those of a remote pack, whose configuration lies among them.
    pub async fn outline(&self, source: &Source) -> Result<Outline> {
        let (located, adapter) = self.locate_parts(source).await?;
        let name = located.name()?;
        if located.manifest().is_some_and(layout::is_pack) {
            let pack = self.intact_pack(source, None).await?;
            let (design, precision) = pack.design()?;
            return Ok(Outline { name, design, pack: Some((precision, pack.forecast(None)?)) });
        }
        let located = match located {
            Located::Remote(remote) => match remote.cached(&self.cache) {
                Some(stored) => Located::Folder(Folder::open(&stored.path)?),
                None => Located::Remote(remote),
            },
            folder => folder,
        };
        let design = match located {
            Located::Remote(remote) => {
                preview::design(&remote.connect(&self.throttling).await?, &remote.manifest).await?
            }
            // A folder needs no more than its configuration for this.
            Located::Folder(folder) if folder.location().join(CONFIG).exists() => {
                let present = Design::FILES.iter().filter(|path| folder.path.join(path).exists());
                design::read(&name, &folder.path, &Vec::from_iter(present.map(ToString::to_string)))?
            }
            Located::Folder(folder) => match layout::lone_gguf(&folder.paths()?) {
                Some(file) => {
                    Design::Language(plan::open_gguf(&name, &folder.path.join(file))?.1.config().clone())
                }
                None => design::read(&name, &folder.path, &[CONFIG.into()])?,
            },
        };
        Ok(match adapter {
            Some(adapter) => Outline { design: adapter.forecast(&design), name: adapter.name, pack: None },
            None => Outline { name, design, pack: None },
        })
    }
}
