//! The intermediate representation: a DAG of typed ops, from the model's level down to DAC codes.
//!
//! A node's value is that of one sample, so shapes have no batch axis.

pub(crate) mod array;
pub(crate) mod diffractive;
mod digital;
mod graph;
mod mask_graph;
mod op;
mod optical;
mod optical_layer;
pub(crate) mod pixel_limits;
mod print;
pub(crate) mod scalar;
pub(crate) mod schedule;
mod segment;
pub(crate) mod timeline;
mod valid_times;
mod value_type;
mod window;

pub(crate) use self::op::{Conv, Dense, Op};
pub(crate) use self::value_type::{MAX_ELEMENTS, Shape};
pub use self::value_type::{ValueType, count_elements};
pub(crate) use digital::*;
pub(crate) use graph::NodeId;
pub use graph::{Graph, Node};
pub(crate) use optical::{HeaterSettings, LayerPrograms, ModeAssignments, PerTile};
pub use optical_layer::OpticalLayer;
pub(crate) use optical_layer::count_programs_by_core;
pub(crate) use scalar::{Binary, Reduction, Unary};
pub(crate) use schedule::{PixelStream, Scan, Schedule, TappedDelayLine};
pub(crate) use segment::OpticalSegment;
pub(crate) use valid_times::ValidTimeFormula;
pub use window::Window;
