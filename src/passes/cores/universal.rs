//! Lowers layers to two universal meshes around a column of attenuators, by a singular value decomposition of each tile.

use super::lowering::{CoreLowering, PassRunner};
use crate::base::error::Result;
use crate::optics::MeshKind;
use crate::passes::{decompose, svd, tile};

/// The lowering for Clements and Reck meshes.
pub(crate) struct UniversalLowering;

impl CoreLowering for UniversalLowering {
    fn lower_layers(&self, kind: MeshKind, mode_count: usize, apply_pass: PassRunner<'_>) -> Result<()> {
        apply_pass("tile", &|graph| tile::run(graph, mode_count))?;
        apply_pass("svd", &svd::run)?;
        apply_pass("decompose", &|graph| decompose::run(graph, kind))
    }
}
