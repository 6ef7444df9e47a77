//! The lowering of each core architecture, in one file per architecture.
//!
//! [`get_lowering`] is the registration. The netlist and the capabilities of each architecture are in `optics::cores`.

mod attenuator;
mod butterfly;
mod lowering;
mod universal;

pub(crate) use self::lowering::CoreLowering;
use crate::optics::MeshKind;

/// Returns the lowering that `kind` selects.
pub(crate) fn get_lowering(kind: MeshKind) -> &'static dyn CoreLowering {
    match kind {
        MeshKind::Clements | MeshKind::Reck => &universal::UniversalLowering,
        MeshKind::Butterfly => &butterfly::ButterflyLowering,
        MeshKind::Attenuator => &attenuator::AttenuatorLowering,
    }
}
