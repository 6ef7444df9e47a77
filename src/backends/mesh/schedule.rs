//! `schedule.json`: each convolution's stream, delays and sampling times, which the simulator uses to gather patches,
//! and the resulting timeline.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{ChipHardware, programs};
use crate::base::error::{Error, InFile, Result};
use crate::base::{atomic, json};
use crate::ir::pixel_limits::PixelBudget;
use crate::ir::timeline::StepTiming;
use crate::ir::{OpticalLayer, PixelStream, Schedule, TappedDelayLine, ValidTimeFormula};

/// The name of the file in a design directory.
pub(crate) const FILE_NAME: &str = "schedule.json";

#[derive(Deserialize)]
struct ScheduleFile {
    layers: Vec<ScheduleEntry<'static>>,
}

/// The serialized form of a layer's schedule.
#[derive(Serialize, Deserialize)]
struct ScheduleEntry<'a> {
    layer: Cow<'a, str>,
    #[serde(skip_deserializing)]
    symbols: usize,
    #[serde(skip_deserializing)]
    total_delay: usize,
    reason: Cow<'a, str>,
    stream: PixelStream,
    line: Option<Cow<'a, TappedDelayLine>>,
    delays: Cow<'a, [usize]>,
    valid_times: ValidTimes<'a>,
}

/// The sampling times of a convolution's outputs.
#[derive(Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "`valid_times` must be a list, or hold `first`, `steps`, `strip_outputs` (above 0) and `strip_step`"
)]
enum ValidTimes<'a> {
    /// One time per output, as in format version 1. Listed first because serde also reads a struct from a list.
    List(Cow<'a, [usize]>),
    Formula(ValidTimeFormula),
}

impl<'a> ScheduleEntry<'a> {
    /// Returns the entry of `layer`, or `None` if it is not a convolution.
    fn new(layer: &OpticalLayer<'a>) -> Option<Self> {
        let schedule @ Schedule { reason, stream, line, delays, valid_times } = layer.schedule?;
        let is_regular = *valid_times == stream.compute_valid_times();
        Some(Self {
            layer: layer.name.into(),
            symbols: layer.symbol_count(),
            total_delay: schedule.total_delay(),
            reason: reason.into(),
            stream: *stream,
            line: line.as_ref().map(Cow::Borrowed),
            delays: delays.into(),
            valid_times: if is_regular {
                ValidTimes::Formula(stream.valid_time_formula())
            } else {
                ValidTimes::List(valid_times.into())
            },
        })
    }

    /// Returns the layer's name and schedule. `pixel_budget` limits the total size that one file's formulas expand to.
    fn into_schedule(self, pixel_budget: &mut PixelBudget) -> Result<(String, Schedule)> {
        let Self { layer, reason, stream, line, delays, valid_times, .. } = self;
        let valid_times = match valid_times {
            ValidTimes::List(times) => times.into_owned(),
            ValidTimes::Formula(formula) => {
                let validation = stream.verify().and_then(|()| pixel_budget.add_convolution(&stream.window));
                validation.map_err(|error| error.at(format!("layer `{layer}`")))?;
                formula.compute_times(stream.window.output_size())
            }
        };
        let line = line.map(Cow::into_owned);
        Ok((layer.into(), Schedule { reason: reason.into(), stream, line, delays: delays.into(), valid_times }))
    }
}

/// Writes `schedule.json` in `directory`. Writes nothing for a design without convolutions.
pub(crate) fn write_schedules(directory: &Path, layers: &[OpticalLayer<'_>], timeline: &[StepTiming]) -> Result<()> {
    let entries: Vec<_> = layers.iter().filter_map(ScheduleEntry::new).collect();
    if entries.is_empty() {
        return Ok(());
    }
    atomic::write_staged_file(&directory.join(FILE_NAME), |writer| {
        writer.write_all(b"{\"layers\": ")?;
        json::write_array(writer, entries)?;
        writer.write_all(b", \"timeline\": ")?;
        json::write_array(writer, timeline)?;
        Ok(writer.write_all(b"}\n")?)
    })
}

/// Reads `schedule.json` in `directory`. Returns each convolution's name and schedule, in order.
pub(crate) fn read_schedules(directory: &Path) -> Result<Vec<(String, Schedule)>> {
    let (path, mut pixel_budget) = (directory.join(FILE_NAME), PixelBudget::default());
    let entries = json::read_json_file::<ScheduleFile>(&path)?.layers.into_iter();
    entries.map(|entry| entry.into_schedule(&mut pixel_budget)).collect::<Result<_>>().in_file(path)
}

/// Checks that each optical delay line matches the symbol rate, and that no other layer uses a core that it feeds.
pub(crate) fn validate_delay_lines(
    directory: &Path,
    hardware: &ChipHardware,
    layers: &[OpticalLayer<'_>],
) -> Result<()> {
    let (rate, mut owners) = (hardware.system.symbol_rate, HashMap::new());
    for (layer, line) in layers.iter().filter_map(|layer| Some((layer, layer.line()?))) {
        if (line.period.si() * rate.si() - 1.0).abs() > 1e-9 {
            let cause =
                format!("the lines of `{}` are cut for a period of {}, not for {rate}", layer.name, line.period);
            return Err(Error::new(cause)
                .in_file(directory.join(FILE_NAME))
                .hint("compile again for another symbol rate"));
        }
        owners.extend(layer.cores.iter().map(|&core| (core, layer)));
    }
    for (layer, core) in layers.iter().flat_map(|layer| layer.cores.iter().map(move |core| (layer, core))) {
        if let Some(owner) = owners.get(core).filter(|owner| owner.detect != layer.detect) {
            let cause = format!("`{}` runs on core {core}, which only the lines of `{}` feed", layer.name, owner.name);
            return Err(Error::new(cause).in_file(directory.join(programs::FILE_NAME)));
        }
    }
    Ok(())
}
