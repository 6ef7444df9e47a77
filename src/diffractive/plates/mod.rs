//! Writes the fabrication files of a diffractive design for any process, and reads each plate's heights back.

mod assembly;
mod design;
mod etching;
mod extrude;
mod files;
mod frame;
mod hardware;
mod plane;
mod printing;
mod seam_keys;
mod shapes;
mod slm;
mod solid;
mod stl;
mod taps;
#[cfg(test)]
mod tests;
mod three_mf;

pub(crate) use self::assembly::{Assembly, DISTANCES_FILE};
pub(crate) use self::design::MaskDesign;
pub(crate) use self::frame::{HOLE_DIAMETER_FRACTION, PlateFrame, UNITS_PER_PIXEL};
pub(crate) use self::hardware::{InputObject, MaskHardware};
pub(crate) use self::plane::{Artwork, MASKS_DIRECTORY, Plane, PlatePart};
pub(crate) use self::shapes::Spacer;
