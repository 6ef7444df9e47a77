//! The interface that the lowering of every core architecture implements.

use crate::base::error::Result;
use crate::ir::Graph;
use crate::optics::MeshKind;
use crate::passes::tile;

/// A callback that applies a named transform to the graph, and then verifies the graph.
pub(crate) type PassRunner<'a> = &'a mut dyn FnMut(&str, &dyn Fn(&mut Graph) -> Result<()>) -> Result<()>;

/// The passes between `schedule` and `map`, which depend on the core architecture.
pub(crate) trait CoreLowering {
    /// Returns the mode count of a core for `graph` when the design specifies none.
    fn default_mode_count(&self, graph: &Graph) -> usize {
        tile::default_mode_count(graph)
    }

    /// Calls `apply_pass` with each pass that lowers the linear layers to the phases of a core of `kind`.
    /// Afterwards each optical segment holds one `mesh`, or `mesh`, `attenuator`, `mesh`.
    fn lower_layers(&self, kind: MeshKind, mode_count: usize, apply_pass: PassRunner<'_>) -> Result<()>;
}
