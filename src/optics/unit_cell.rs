//! Unit cells: the devices of a core, each defined as a sequence of primitives on two arms.

use std::sync::LazyLock;

use self::CouplerPosition::{After, Before};
use self::Primitive::{Coupler, Crossing, PhaseShifter};

/// A Mach–Zehnder interferometer on two modes, with a phase shifter φ before it and a phase shifter θ inside it.
pub(crate) static MZI: LazyLock<UnitCell> = LazyLock::new(|| {
    let primitives = [
        PhaseShifter { heater: 0 },
        Coupler { heater: 1, position: Before },
        PhaseShifter { heater: 1 },
        Coupler { heater: 1, position: After },
    ];
    UnitCell::new(2, &primitives)
});

/// An interferometer on one mode, which discards the power that it does not transmit.
pub(crate) static ATTENUATOR: LazyLock<UnitCell> = LazyLock::new(|| {
    let primitives =
        [Coupler { heater: 0, position: Before }, PhaseShifter { heater: 0 }, Coupler { heater: 0, position: After }];
    UnitCell::new(1, &primitives)
});

/// A standalone phase shifter.
pub(crate) static PHASE_SHIFTER: LazyLock<UnitCell> = LazyLock::new(|| UnitCell::new(1, &[PhaseShifter { heater: 0 }]));

/// A phase shifter followed by a single coupler, on two modes.
pub(crate) static SHIFTED_COUPLER: LazyLock<UnitCell> =
    LazyLock::new(|| UnitCell::new(2, &[PhaseShifter { heater: 0 }, Coupler { heater: 0, position: After }]));

/// A waveguide crossing, which swaps two modes.
pub(crate) static CROSSING: LazyLock<UnitCell> = LazyLock::new(|| UnitCell::new(2, &[Crossing]));

/// A device on one mode or two adjacent modes.
///
/// The upper arm is the first mode. The lower arm is the second mode or, in a cell of one mode, a dedicated waveguide
/// that is terminated at both ends.
#[derive(Debug, PartialEq, Eq)]
pub struct UnitCell {
    mode_count: usize,
    primitives: Vec<Primitive>,
    operations: Vec<CellOperation>,
}

/// An indivisible component of a cell. `heater` is an index among the cell's heaters, in propagation order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Primitive {
    /// A phase shifter on the upper arm.
    PhaseShifter {
        /// The index of its heater.
        heater: usize,
    },
    /// A directional coupler between the arms. Its split ratio is stored with the adjacent `heater`.
    Coupler {
        /// The index of the adjacent heater.
        heater: usize,
        /// Whether the coupler precedes or follows that heater.
        position: CouplerPosition,
    },
    /// Swaps the arms.
    Crossing,
}

/// The position of a coupler relative to its heater. The discriminant indexes the heater's pair of split ratios.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CouplerPosition {
    /// The coupler precedes the heater.
    Before = 0,
    /// The coupler follows the heater.
    After = 1,
}

/// Consecutive primitives collapsed to one 2×2 matrix, which takes at most one pass over the beams.
/// `heater` is an index among the cell's heaters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CellOperation {
    /// A phase shifter without couplers.
    Shifter { heater: usize },
    /// A phase shifter and the coupler after it.
    ShiftedCoupler { heater: usize },
    /// A phase shifter between two couplers.
    Interferometer { heater: usize },
    /// A swap of the arms.
    Swap,
}

impl UnitCell {
    /// Builds a cell of `mode_count` modes from `primitives`, in propagation order.
    ///
    /// # Panics
    /// If a coupler is not adjacent to its heater, or if a heater has a coupler before it and none after it.
    fn new(mode_count: usize, primitives: &[Primitive]) -> Self {
        let (mut operations, mut remaining) = (Vec::new(), primitives);
        while !remaining.is_empty() {
            let (operation, primitive_count) = match *remaining {
                [Coupler { position: Before, .. }, PhaseShifter { heater }, Coupler { position: After, .. }, ..] => {
                    (CellOperation::Interferometer { heater }, 3)
                }
                [PhaseShifter { heater }, Coupler { position: After, .. }, ..] => {
                    (CellOperation::ShiftedCoupler { heater }, 2)
                }
                [PhaseShifter { heater }, ..] => (CellOperation::Shifter { heater }, 1),
                [Crossing, ..] => (CellOperation::Swap, 1),
                _ => panic!("no cell operation matches the start of {remaining:?}"),
            };
            operations.push(operation);
            remaining = &remaining[primitive_count..];
        }
        Self { mode_count, primitives: primitives.to_vec(), operations }
    }

    /// Returns the number of modes that the cell occupies, 1 or 2.
    #[inline]
    pub(crate) fn mode_count(&self) -> usize {
        self.mode_count
    }

    /// Returns the primitives, in propagation order.
    pub fn primitives(&self) -> &[Primitive] {
        &self.primitives
    }

    /// Returns the primitives collapsed to 2×2 operations, in propagation order.
    #[inline]
    pub(crate) fn operations(&self) -> &[CellOperation] {
        &self.operations
    }

    /// Returns the number of phase shifters.
    pub(crate) fn heater_count(&self) -> usize {
        self.primitives.iter().filter(|primitive| matches!(primitive, PhaseShifter { .. })).count()
    }
}
