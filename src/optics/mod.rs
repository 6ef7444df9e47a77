//! The physical models that the compiler and the simulator share.
//!
//! Fields have the time dependence e^(−iωt), so a heater or a longer path multiplies a field by e^(+i·phase).

pub(crate) mod beams;
pub(crate) mod core;
pub(crate) mod core_model;
pub mod cores;
pub(crate) mod delay;
pub(crate) mod delay_segment;
pub(crate) mod die;
pub(crate) mod drive;
pub(crate) mod heater;
pub(crate) mod incoherent;
pub(crate) mod mzi;
pub mod netlist;
pub(crate) mod noise;
pub(crate) mod paths;
pub(crate) mod phase_shifter;
pub(crate) mod spiral;
pub(crate) mod transfer;
pub(crate) mod unit_cell;
pub(crate) mod wiring;

pub(crate) use self::beams::{BeamMatrix, HeaterFields};
pub use self::core::Core;
pub use self::core_model::ChipModel;
pub(crate) use self::core_model::{CoreModel, NominalCoreParameters};
pub(crate) use self::unit_cell::CellOperation;
pub use self::unit_cell::{CouplerPosition, Primitive, UnitCell};
pub use cores::MeshKind;
pub(crate) use cores::MeshTopology;
pub use delay::DelayLine;
pub(crate) use delay::Tap;
pub use die::CoreDeviations;
pub(crate) use die::{Die, FitResult, HeaterDeviation, PortDeviation};
pub(crate) use drive::HeaterDrive;
pub(crate) use heater::HeaterModel;
pub use netlist::{Element, Heater, Role, Section, Stage};
pub(crate) use noise::Receiver;
pub(crate) use paths::{CorePathGeometry, OpticalPaths};
pub(crate) use phase_shifter::{DriveCost, PhaseShifterModel};
pub use transfer::CoreOptics;
pub(crate) use wiring::{Crosstalk, HeaterCoupling, HeaterWiring, Package};
