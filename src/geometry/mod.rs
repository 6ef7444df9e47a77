//! Plane geometry in nanometres, independent of photonics: points, transforms, merged regions, and the GDSII reader,
//! writer and flattener.
//!
//! A layer is flattened into instances of its distinct shapes, regardless of their source cells. The interaction of
//! two instances depends only on their shapes and relative offset, so each such case is evaluated once.
//! A regular layout is therefore checked about as fast when it is flat as when it is hierarchical.

mod area;
mod compare;
mod edges;
mod flatten;
pub(crate) mod gds;
mod grid;
mod jog;
mod near;
mod placement;
mod point;
mod rect;
mod region;
mod rings;
mod shape;
mod stroke;
mod transform;
mod tree;
mod work_budget;

pub(crate) use self::area::WindowCoverage;
pub(crate) use self::edges::{Edge, EdgeSide, IndexedEdges};
pub(crate) use self::flatten::visit_cell_tree;
pub(crate) use self::flatten::{FlatPolygon, check_shape_limit, flatten_cell, visit_placements};
pub(crate) use self::grid::{MICRON, round_up};
pub(crate) use self::jog::{Jog, compute_rounded_run};
pub(crate) use self::near::{
    DistanceLimit, DistanceMarker, MeasurementSide, ParallelRun, compute_segment_distance, find_facing_segments,
};
pub(crate) use self::placement::Placement;
pub(crate) use self::point::Point;
pub(crate) use self::rect::Rect;
pub(crate) use self::region::LayerRegion;
pub(crate) use self::rings::NetBoundaries;
pub(crate) use self::transform::Transform;
