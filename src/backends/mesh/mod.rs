//! The tables of a mesh design. Reading them returns the graph that was written, with any later edits to the files.

mod codes;
pub(crate) mod die;
pub mod measurements;
mod model;
mod network;
mod programs;
mod schedule;
mod wiring;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub(crate) use self::codes::find_mismatches as find_derived_column_mismatches;
use crate::base::error::{InFile, Result, ensure};
use crate::base::units::{Loss, Power, SPEED_OF_LIGHT, Size, Time};
use crate::ir::timeline::{StepTiming, TimingOverheads, compute_timeline};
use crate::ir::{Graph, OpticalLayer};
use crate::optics::{Core, CorePathGeometry, DelayLine, Die, HeaterModel, HeaterWiring, MeshKind, OpticalPaths};
use crate::spec::ChipProcess;
use crate::spec::design::{Converters, Mapping, SystemSpec};

/// The chip and the electronics around it, as the manifest stores them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChipHardware {
    pub(crate) mesh: MeshKind,
    pub(crate) modes: usize,
    pub(crate) cores: usize,
    pub(crate) mapping: Mapping,
    pub(crate) converters: Converters,
    pub(crate) system: SystemSpec,
    /// The gain before the ADCs that compensates for the loss common to all paths between the gratings.
    pub(crate) receiver_gain: Loss,
    /// The chip size, or `None` if the layout could not be drawn.
    pub(crate) size: Option<Size>,
    pub(crate) process: ChipProcess,
    pub(crate) paths: OpticalPaths,
    /// Whether the codes are for a measured die, whose file is then in the design directory.
    pub(crate) for_one_die: bool,
    /// The delay after a program is loaded. Absent in format version 1: see [`ChipHardware::settling_time`].
    #[serde(default)]
    pub(crate) settling_time: Option<Time>,
    /// The simulated noise at the last optical layer, divided by the sum of all layers' predictions. Absent means 1.
    #[serde(default)]
    pub(crate) noise_gain: Option<f64>,
    /// The heater power of each optical layer, if the heater offsets are unknown. Empty in format version 1.
    #[serde(default)]
    pub(crate) die_heater_power: Vec<HeaterPower>,
}

/// The heater power of one core over one layer's programs, on fabricated dies after calibration.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HeaterPower {
    pub(crate) mean: Power,
    pub(crate) peak: Power,
}

/// A chip, and a network that is lowered to the chip's DAC codes.
#[derive(Debug, Clone)]
pub struct MeshDesign {
    pub(crate) hardware: ChipHardware,
    /// The netlist that all cores of the chip share.
    pub core: Core,
    /// The network, with the DAC codes of every program.
    pub graph: Graph,
    /// The paths of each core as extracted from the layout. If empty, the hardware's nominal paths are used.
    pub(crate) extracted_paths: Vec<CorePathGeometry>,
    /// The wiring of each heater, which is the same in every core.
    pub(crate) wiring: Vec<HeaterWiring>,
    /// The deviations of the die that the design runs on. Empty for the nominal die.
    pub(crate) die: Die,
}

impl ChipHardware {
    /// Returns the process's heater model at this chip's DAC resolution.
    pub(crate) fn build_heater_model(&self) -> HeaterModel {
        self.process.build_heater_model(self.converters.phase_bits)
    }

    /// Validates the hardware description and returns the netlist of its cores.
    fn build_validated_core(&self) -> Result<Core> {
        self.process.validate().and(self.converters.validate()).and(self.system.validate())?;
        ensure!(self.cores > 0, "a chip has at least one core");
        let core = Core::new(self.mesh, self.modes)?;
        let OpticalPaths { length_nm, couplers } = &self.paths;
        let list_widths = || length_nm.iter().map(Vec::len).chain(couplers.iter().map(Vec::len));
        let is_complete = [length_nm.len(), couplers.len()] == [core.stages().len(); 2]
            && list_widths().all(|width| width == self.modes);
        ensure!(is_complete, "`paths` needs {} stages of {} modes", core.stages().len(), self.modes);
        Ok(core)
    }
}

impl MeshDesign {
    /// Writes `network.json`, `programs.json`, `schedule.json`, the wiring, the codes and any die.
    /// The manifest holds the hardware.
    pub(crate) fn write_files(&self, directory: &Path) -> Result<()> {
        let layers = self.graph.optical_layers()?;
        network::write_network(directory, &self.graph, &layers)?;
        wiring::write_wiring(directory, &self.core, &self.wiring)?;
        if self.hardware.for_one_die {
            crate::base::atomic::write_staged_file(&directory.join(die::FILE_NAME), |writer| {
                die::write_die(writer, &self.core, &self.die)
            })?;
        }
        schedule::write_schedules(directory, &layers, &self.compute_timeline(&layers))?;
        let (programs, codes) = rayon::join(
            || programs::write_programs(directory, &layers),
            || codes::write_codes(directory, self, &layers),
        );
        programs.and(codes)
    }

    /// Returns the optical delay lines that the schedules require.
    pub(crate) fn list_delay_lines(&self) -> Result<Vec<DelayLine>> {
        Ok(self.graph.optical_layers()?.iter().flat_map(OpticalLayer::build_delay_lines).collect())
    }

    /// Returns the loss between the gratings on the worst path of any core.
    pub(crate) fn compute_path_loss(&self) -> Loss {
        let ChipHardware { process, paths: nominal, .. } = &self.hardware;
        let paths = self
            .extracted_paths
            .iter()
            .map(|core| &core.paths)
            .chain(self.extracted_paths.is_empty().then_some(nominal));
        let losses =
            paths.map(|paths| paths.compute_max_loss(&self.core, process.waveguide.loss, process.coupler.loss).si());
        Loss::from_si(losses.fold(0.0, f64::max))
    }

    /// Returns the heater settling time and the time of flight through a core, in symbol periods.
    pub(crate) fn compute_overheads(&self) -> TimingOverheads {
        let ChipHardware { process, paths, system, .. } = &self.hardware;
        let settling = self.hardware.settling_time().si();
        let max_length = self.extracted_paths.iter().map(|core| core.length.si()).reduce(f64::max);
        let flight_time =
            max_length.unwrap_or_else(|| paths.compute_length().si()) * process.waveguide.group_index / SPEED_OF_LIGHT;
        TimingOverheads {
            settling_periods: settling * system.symbol_rate.si(),
            propagation_periods: flight_time * system.symbol_rate.si(),
        }
    }

    /// Returns the time spans of one inference.
    pub(crate) fn compute_timeline(&self, layers: &[OpticalLayer<'_>]) -> Vec<StepTiming> {
        compute_timeline(&self.graph, layers, self.compute_overheads())
    }

    /// Reads and validates the tables in `directory`. `hardware` comes from the manifest.
    pub(crate) fn read_files(directory: &Path, hardware: ChipHardware) -> Result<Self> {
        let core = hardware.build_validated_core().in_file(directory.join(super::manifest::FILE))?;
        let programs = programs::read_programs(directory, &hardware)?;
        let codes = codes::read_codes(directory, &hardware, &core, &programs)?;
        let graph = network::read_network(directory, &hardware, &programs, &codes)?;
        schedule::validate_delay_lines(directory, &hardware, &graph.optical_layers()?)?;
        let wiring = wiring::read_wiring(directory, &core)?;
        let mut design = Self { hardware, core, graph, extracted_paths: Vec::new(), wiring, die: Die::new() };
        if design.hardware.for_one_die {
            design.die = design.read_die(&directory.join(die::FILE_NAME))?;
        }
        Ok(design)
    }

    /// Reads the die file at `path` for this chip.
    pub(crate) fn read_die(&self, path: &Path) -> Result<Die> {
        die::read_die(path, &self.core, self.hardware.cores, &self.hardware.build_heater_model())
    }
}
