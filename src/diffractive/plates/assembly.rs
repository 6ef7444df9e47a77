//! The axial distances of an assembled stack, and `distances.csv`, which lists them.
//!
//! A design's gaps are air between thin masks. A plate of thickness t puts its relief t behind its flat side, and
//! paraxially diffracts as t / n of air. So each distance from flat side to flat side is the gap, plus the previous
//! plate's thickness, minus the next plate's thickness divided by n.

use std::f64::consts::TAU;
use std::io::Write;
use std::path::Path;

use super::hardware::MaskHardware;
use super::shapes::Spacer;
use crate::base::atomic;
use crate::base::error::{Error, Result, ensure};
use crate::base::table::CsvTable;
use crate::base::units::Length;
use crate::ir::diffractive::ExpresswayTap;
use crate::spec::mask_process::HeightLevels;
use crate::spec::mask_process::{FabricationMethod, PlateFormat};
use crate::spec::optical_setup::OpticalSetup;

/// The path of the distance table within the design directory.
pub(crate) const DISTANCES_FILE: &str = "masks/distances.csv";
/// Only a printed stack has the last column.
const COLUMNS: [&str; 3] = ["gap", "flat_to_flat_mm", "spacers_per_rod"];
const MAX_DISTANCE_MM: f64 = 2e6;

/// The axial distances and spacers of a stack. Each list has one entry per gap.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Assembly {
    /// The distance from each plane's flat side to that of the next.
    pub(crate) distances: Vec<Length>,
    pub(crate) spacers: Vec<Option<Spacer>>,
}

impl Assembly {
    /// Returns the realisable distances nearest to the design's gaps, for plates of the given `heights` in metres.
    pub(crate) fn plan_distances(hardware: &MaskHardware, height_levels: &HeightLevels, heights: &[Vec<f32>]) -> Self {
        let corrections = compute_corrections(hardware, height_levels, heights);
        let targets = hardware.setup.gaps.iter().zip(corrections).map(|(&gap, correction)| gap + correction);
        let realise_distance = |target: Length| {
            let FabricationMethod::Print(print) = hardware.process.method() else { return (target, None) };
            // An input object can touch the first plate, but cannot lie inside it.
            let target = Length::from_si(target.si().max(0.0));
            let has_solids = print.formats.iter().any(|&format| format != PlateFormat::Png);
            let spacer = Spacer::for_distance(target, print, height_levels).filter(|_| has_solids);
            (spacer.map_or(target, |spacer| spacer.compute_plate_distance(print, height_levels)), spacer)
        };
        let (distances, spacers): (Vec<Length>, _) = targets.map(realise_distance).unzip();
        Self { distances: distances.into_iter().map(round_to_nanometres).collect(), spacers }
    }

    /// Writes the distance table, unless the stack has none.
    pub(super) fn write_table(&self, directory: &Path, hardware: &MaskHardware) -> Result<()> {
        let Some(columns) = get_columns(hardware) else { return Ok(()) };
        atomic::write_staged_file(&directory.join(DISTANCES_FILE), |writer| {
            writeln!(writer, "{}", columns.join(","))?;
            for (index, (distance, spacer)) in self.distances.iter().zip(&self.spacers).enumerate() {
                let spacer_count = spacer.map_or(0, |spacer| spacer.piece_count);
                let cells = [index.to_string(), format!("{:.6}", distance.mm()), spacer_count.to_string()];
                writeln!(writer, "{}", cells[..columns.len()].join(","))?;
            }
            Ok(())
        })
    }

    /// Reads the distance table. A stack that has none is assembled at the design's gaps.
    pub(super) fn read_table(directory: &Path, hardware: &MaskHardware, height_levels: &HeightLevels) -> Result<Self> {
        let gaps = &hardware.setup.gaps;
        let Some(columns) = get_columns(hardware) else {
            return Ok(Self { distances: gaps.clone(), ..Self::plan_distances(hardware, height_levels, &[]) });
        };
        let path = directory.join(DISTANCES_FILE);
        let mut table = CsvTable::open_exact(&path, columns, &[])?;
        let columns = columns.iter().map(|name| table.find_column(name)).collect::<Result<Vec<_>>>()?;
        let mut assembly = Self { distances: Vec::new(), spacers: Vec::new() };
        while let Some(row) = table.next_row()? {
            let (index, millimetres) = (row.parse_integer(columns[0])?, row.parse_number(columns[1])?);
            if index != assembly.distances.len() as u64 || index >= gaps.len() as u64 {
                return Err(row.make_error(format!("`gap` must count from 0 to {} in order", gaps.len() - 1)));
            }
            let is_printed = matches!(hardware.process.method(), FabricationMethod::Print(_));
            let minimum = if is_printed { 0.0 } else { -MAX_DISTANCE_MM };
            if !(minimum..=MAX_DISTANCE_MM).contains(&millimetres) {
                return Err(row.make_error(format!("`flat_to_flat_mm` must be from {minimum} to {MAX_DISTANCE_MM}")));
            }
            let distance = Length::from_si(millimetres / 1e3);
            assembly.distances.push(distance);
            assembly.spacers.push(match hardware.process.method() {
                FabricationMethod::Print(print) => {
                    let piece_count = row.parse_integer(columns[2])? as usize;
                    let length = (distance - print.compute_frame_height(height_levels)) * (piece_count as f64).recip();
                    (piece_count > 0).then_some(Spacer { length, piece_count })
                }
                _ => None,
            });
        }
        if assembly.distances.len() < gaps.len() {
            return Err(Error::new(format!("each of the {} gaps needs a row", gaps.len())).in_file(path));
        }
        Ok(assembly)
    }

    /// Returns the air gaps between thin masks that are optically equivalent to these distances between plates of the
    /// given `heights`.
    pub(super) fn compute_air_gaps(
        &self,
        hardware: &MaskHardware,
        height_levels: &HeightLevels,
        heights: &[Vec<f32>],
    ) -> Result<Vec<Length>> {
        if get_columns(hardware).is_none() {
            return Ok(self.distances.clone());
        }
        let compute_gap = |(index, (&distance, correction)): (usize, (&Length, Length))| {
            let gap = round_to_nanometres(distance - correction);
            // Printed plates that intersect are a violation of the rule `gap`, so their files must still open.
            ensure!(
                gap.si() >= 0.0 || matches!(hardware.process.method(), FabricationMethod::Print(_)),
                "gap {index} is {distance}, but its wafers need at least {correction:.6}"
            );
            Ok(Length::from_si(gap.si().max(0.0)))
        };
        self.distances
            .iter()
            .zip(compute_corrections(hardware, height_levels, heights))
            .enumerate()
            .map(compute_gap)
            .collect()
    }
}

/// Returns the taps that give the same summed field when the planes are `new_gaps` apart instead of `old_gaps`.
/// Changing a gap adds a constant phase to the field behind every later plate.
pub(super) fn rephase_taps(
    taps: &[ExpresswayTap],
    setup: &OpticalSetup,
    old_gaps: &[Length],
    new_gaps: &[Length],
) -> Vec<ExpresswayTap> {
    let mut path_change = Length::default();
    let rephase_tap = |(layer, tap): (usize, &ExpresswayTap)| {
        if layer > 0 {
            path_change = path_change + new_gaps[layer] - old_gaps[layer];
        }
        ExpresswayTap { phase: (tap.phase - TAU * (path_change / setup.wavelength)).rem_euclid(TAU), ..*tap }
    };
    taps.iter().enumerate().map(rephase_tap).collect()
}

/// Returns the distance table's columns, or `None` for a stack that is assembled at the design's gaps.
fn get_columns(hardware: &MaskHardware) -> Option<&'static [&'static str]> {
    match hardware.process.method() {
        FabricationMethod::Print(_) if hardware.is_thickness_corrected => Some(&COLUMNS),
        FabricationMethod::Etch(_) => Some(&COLUMNS[..2]),
        _ => None,
    }
}

/// Returns, for each gap, the flat-to-flat distance minus the air gap.
fn compute_corrections(hardware: &MaskHardware, height_levels: &HeightLevels, heights: &[Vec<f32>]) -> Vec<Length> {
    let layer_count = hardware.setup.layer_count();
    let get_thickness = |layer: usize| match hardware.process.method() {
        FabricationMethod::Print(_) if hardware.is_thickness_corrected => {
            let total: f64 = heights[layer].iter().copied().map(f64::from).sum();
            Length::from_si(total / heights[layer].len() as f64)
        }
        FabricationMethod::Etch(etch) => etch.substrate,
        _ => Length::default(),
    };
    let no_plate = [Length::default()];
    let thicknesses = Vec::from_iter(no_plate.into_iter().chain((0..layer_count).map(get_thickness)).chain(no_plate));
    thicknesses
        .array_windows()
        .map(|&[previous, next]| previous - next * height_levels.medium.index.re.recip())
        .collect()
}

fn round_to_nanometres(length: Length) -> Length {
    Length::from_nm(length.nm())
}
