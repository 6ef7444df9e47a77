//! The flags that override a design file's keys, for `compile`, `inspect` and `sweep`.

use std::path::PathBuf;

use super::options::LimitFlags;
use super::progress::log_line;
use crate::base::error::{Error, Result};
use crate::base::units::{Loss, Rate, Size};
use crate::optics::MeshKind;
use crate::spec::DesignSpec;
use crate::spec::data::Source;
use crate::spec::design::{Delay, Limits, Mapping, Rounding};
use crate::spec::mask_process::PlateFormat;

/// The design flags, plus a single value for each setting for which `sweep` takes a list.
#[derive(clap::Args)]
pub(crate) struct SingleDesignFlags {
    #[command(flatten)]
    design: DesignFlags,
    /// Number of modes per core, 1 to 256 [default: 16, or fewer if every layer is smaller]
    #[arg(long, value_name = "K", help_heading = "Chip")]
    tile: Option<usize>,
    /// Resolution of the heater DACs, 2 to 24 [default: 12]
    #[arg(long, value_name = "BITS", help_heading = "Chip")]
    phase_bits: Option<u32>,
    /// Resolution of the input DACs, 2 to 16 [default: 8]
    #[arg(long, value_name = "BITS", help_heading = "Chip")]
    input_bits: Option<u32>,
    /// Resolution of the ADCs, 2 to 24 [default: 12, or 14 for an attenuator core]
    #[arg(long, value_name = "BITS", help_heading = "Chip")]
    adc_bits: Option<u32>,
    /// Maximum number of thickness levels of a mask's pixels [default: the process's]
    #[arg(long, value_name = "L", help_heading = "Masks")]
    levels: Option<usize>,
}

/// The flags that `compile`, `inspect` and `sweep` share.
#[derive(clap::Args)]
pub(crate) struct DesignFlags {
    /// A trained model or a design file
    #[arg(value_name = "MODEL.onnx|DESIGN.yaml")]
    input: PathBuf,
    /// A built-in process or a process file [default: siepic-ebeam, or polyjet-thz for masks]
    #[arg(long, value_name = "NAME|FILE")]
    fab: Option<String>,
    /// Test samples; never used to choose anything in the design
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Labels of the samples, if they are in a separate file
    #[arg(long, value_name = "FILE", requires = "data")]
    labels: Option<PathBuf>,
    /// Samples that the compiler may tune to
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,
    /// How codes or levels are chosen [default: best]
    #[arg(long, value_name = "nearest|best")]
    rounding: Option<Rounding>,
    /// Compile for this measured chip
    #[arg(long, value_name = "FILE")]
    die: Option<PathBuf>,

    /// The kind of core: a mesh of MZIs, an optical FFT for block-circulant layers, or incoherent attenuators [default: clements]
    #[arg(long, value_name = "clements|reck|butterfly|attenuator", help_heading = "Chip")]
    mesh: Option<MeshKind>,
    /// Reprogram a few cores, or give each tile its own [default: shared]
    #[arg(long, value_name = "shared|unrolled", help_heading = "Chip")]
    mapping: Option<Mapping>,
    /// Number of cores that the tiles share [default: 1]
    #[arg(long, value_name = "N", help_heading = "Chip")]
    cores: Option<usize>,
    /// The available die size in mm, such as 11.47x4.9 [default: the process's]
    #[arg(long, value_name = "WxH", help_heading = "Chip")]
    die_size: Option<Size>,
    /// Whether a convolution uses optical delay lines where feasible, always, or never [default: auto]
    #[arg(long, value_name = "auto|optical|electronic", help_heading = "Chip")]
    delay: Option<Delay>,
    /// Maximum loss of an optical delay line's weakest tap, in excess of an equal split [default: 6 dB]
    #[arg(long, value_name = "LOSS", help_heading = "Chip")]
    max_delay_loss: Option<Loss>,
    /// Symbol rate of the modulators and receivers, such as "25 GBd" [default: 10 GBd]
    #[arg(long, value_name = "RATE", help_heading = "Chip")]
    symbol_rate: Option<Rate>,

    /// Output file formats of a printing process; the first is simulated [default: the process's]
    #[arg(long, value_name = "stl,3mf,png", value_delimiter = ',', help_heading = "Masks")]
    formats: Vec<PlateFormat>,
    /// Zero-based indices of the test samples to export as input objects
    #[arg(long, value_name = "N,...", value_delimiter = ',', help_heading = "Masks")]
    objects: Vec<usize>,
    /// Grid points per pixel side when plates are simulated, 1 to 16 [default: 1]
    #[arg(long, value_name = "N", help_heading = "Masks")]
    oversample: Option<usize>,

    #[command(flatten)]
    limits: LimitFlags,
}

impl SingleDesignFlags {
    /// Loads the design specification and applies all flags to it.
    pub(crate) fn load_spec(self) -> Result<DesignSpec> {
        let mut spec = self.design.load_spec()?;
        spec.tile = self.tile.or(spec.tile);
        spec.phase_bits = self.phase_bits.or(spec.phase_bits);
        spec.input_bits = self.input_bits.or(spec.input_bits);
        spec.adc_bits = self.adc_bits.or(spec.adc_bits);
        spec.levels = self.levels.or(spec.levels);
        Ok(spec)
    }
}

impl DesignFlags {
    /// Loads the design specification and applies the shared flags to it.
    pub(crate) fn load_spec(self) -> Result<DesignSpec> {
        let mut spec = DesignSpec::load(&self.input)?;
        // Only these flags can equal their keys' defaults when given, so only these need to be recorded as overrides.
        let override_flags = [
            ("mesh", self.mesh.is_some()),
            ("mapping", self.mapping.is_some()),
            ("delay", self.delay.is_some()),
            ("max_delay_loss", self.max_delay_loss.is_some()),
            ("rounding", self.rounding.is_some()),
            ("data.test", self.data.is_some()),
            ("data.calibration", self.calibration.is_some()),
            ("system.symbol_rate", self.symbol_rate.is_some()),
        ];
        if self.mapping == Some(Mapping::Unrolled) {
            spec.cores = None;
        }
        spec.fab = self.fab.or(spec.fab);
        spec.data.test = self.data.map(|samples| Source::new(samples, self.labels)).or(spec.data.test);
        spec.data.calibration = self.calibration.map(Source::from).or(spec.data.calibration);
        spec.die = self.die.or(spec.die);
        spec.rounding = self.rounding.unwrap_or(spec.rounding);
        spec.mesh = self.mesh.unwrap_or(spec.mesh);
        spec.mapping = self.mapping.unwrap_or(spec.mapping);
        spec.cores = self.cores.or(spec.cores);
        spec.die_size = self.die_size.or(spec.die_size);
        spec.delay = self.delay.unwrap_or(spec.delay);
        spec.max_delay_loss = self.max_delay_loss.or(spec.max_delay_loss);
        spec.system.symbol_rate = self.symbol_rate.unwrap_or(spec.system.symbol_rate);
        if let Some(network) = &mut spec.diffractive {
            network.oversample = self.oversample.or(network.oversample);
            if !self.formats.is_empty() {
                network.formats = self.formats;
            }
            if !self.objects.is_empty() {
                network.objects = self.objects;
            }
        } else if self.oversample.is_some() || !self.formats.is_empty() || !self.objects.is_empty() {
            return Err(Error::new("--oversample, --formats and --objects are for masks, and this design is a chip"));
        }
        spec.record_overrides(
            override_flags.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| key.to_owned()),
        );
        spec.limits = Limits::from(self.limits).or(spec.limits);
        if let Some(warning) = crate::import::data::check_sample_overlap(&spec.data) {
            log_line(format_args!("warning: {warning}"));
        }
        Ok(spec)
    }
}
