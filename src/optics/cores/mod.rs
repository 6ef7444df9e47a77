//! The core architectures: the netlist and the capabilities of each, in one file per architecture.
//!
//! [`MeshKind::architecture`] is the registration. The lowering of each architecture is in `passes::cores`.

mod architecture;
mod attenuator;
pub(crate) mod butterfly;
mod topology;
mod universal;

pub(crate) use self::architecture::{Capabilities, CoreArchitecture};
use self::attenuator::AttenuatorArray;
use self::butterfly::Butterfly;
pub(crate) use self::topology::MeshTopology;
use self::universal::UniversalMesh;
use crate::base::error::{Result, ensure};
use crate::base::keyword::keywords;
use crate::base::units::Loss;

/// The reason why a core without [`Capabilities::supports_delay_lines`] buffers its convolutions electronically.
pub(crate) const DELAY_LINE_RESTRICTION: &str = "optical lines feed only Clements and Reck meshes";

keywords! {
    /// A kind of core. The first two are universal meshes: N(N − 1)/2 MZIs that, with a last column of shifters,
    /// make any N×N unitary.
    #[derive(Default)]
    pub enum MeshKind {
        /// A rectangle of N columns (Clements et al., Optica 3, 1460, 2016).
        #[default]
        Clements = "clements",
        /// A triangle of 2N − 3 columns (Reck et al., Phys. Rev. Lett. 73, 58, 1994).
        Reck = "reck",
        /// An optical FFT of single couplers and crossings, for circulant tiles (Gu et al., ASP-DAC 2020).
        Butterfly = "butterfly",
        /// Incoherent: a balanced pair of attenuators for each weight, summed as photocurrents.
        Attenuator = "attenuator",
    }
}

impl MeshKind {
    /// The mesh kinds that implement any unitary.
    pub const UNIVERSAL: &[Self] = &[Self::Clements, Self::Reck];

    /// Returns the architecture that this key selects.
    pub(crate) fn architecture(self) -> &'static dyn CoreArchitecture {
        match self {
            Self::Clements => &UniversalMesh(MeshTopology::Rectangular),
            Self::Reck => &UniversalMesh(MeshTopology::Triangular),
            Self::Butterfly => &Butterfly,
            Self::Attenuator => &AttenuatorArray,
        }
    }

    /// Returns the capabilities of the architecture.
    pub(crate) fn capabilities(self) -> Capabilities {
        self.architecture().capabilities()
    }

    /// Returns whether the mesh implements any unitary, so that its core implements any matrix through an SVD.
    pub(crate) fn is_universal(self) -> bool {
        self.capabilities().universal_topology.is_some()
    }

    /// Returns [`Capabilities::is_coherent`].
    pub(crate) fn is_coherent(self) -> bool {
        self.capabilities().is_coherent
    }

    /// Returns an error unless optical delay lines can feed the core.
    pub(crate) fn check_delay_line_support(self) -> Result<()> {
        ensure!(self.capabilities().supports_delay_lines, "{DELAY_LINE_RESTRICTION}, not `{self}`");
        Ok(())
    }

    /// Returns the loss from splitting an input among its [`CoreArchitecture::fan_out_count`] branches.
    pub(crate) fn compute_fan_out_loss(self, mode_count: usize) -> Loss {
        Loss::from_si(10.0 * libm::log10(self.architecture().fan_out_count(mode_count) as f64))
    }
}
