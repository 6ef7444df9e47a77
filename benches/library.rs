//! Times library calls for the Python scripts in this directory. Each benchmark prints its minimum time in seconds.
//!
//! - `codes MODEL.onnx`: lowers an imported model to nearest codes on 16-mode cores, then prints each layer's tile count.
//! - `layout MODE_COUNT DIRECTORY`: draws a core, and writes its GDSII, tables and netlist.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use phasewright::import::onnx::Model;
use phasewright::layout::export;
use phasewright::optics::{Core, MeshKind};
use phasewright::spec::{DesignSpec, design::Rounding};
use phasewright::{Error, Result, flow, layout};

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [benchmark, file, ..] if benchmark == "codes" => {
            let model = Model::read(Path::new(file))?;
            let graph = model.to_graph(&Vec::from_iter(model.input_shape()?.into_iter().flatten()))?;
            let spec = DesignSpec {
                fab: Some("ideal".into()),
                tile: Some(16),
                rounding: Rounding::Nearest,
                ..DesignSpec::default()
            };
            let process = flow::mesh::load_chip_process(&spec)?;
            let (design, _) = measure_min_duration(|| {
                flow::mesh::lower_to_codes(graph.clone(), &spec, process.clone(), &mut |_, _| ())
            })?;
            design.graph.optical_layers()?.iter().for_each(|layer| println!("{}", layer.tile_count()));
        }
        [benchmark, mode_count, output_directory, ..] if benchmark == "layout" => {
            let core = Core::new(MeshKind::Clements, mode_count.parse().map_err(Error::new)?)?;
            let process = flow::mesh::load_chip_process(&DesignSpec::default())?;
            measure_min_duration(|| {
                let chip_layout =
                    layout::draw(&core, 1, &[], &process, "core").map_err(|violation| Error::new(violation.message))?;
                export::write_chip_files(&chip_layout, &process, Path::new(output_directory))
            })?;
        }
        _ => eprintln!("run the Python scripts in benches/, which call this"),
    }
    Ok(())
}

/// Repeats `action` for at least one second, prints its minimum duration in seconds, and returns its last result.
fn measure_min_duration<T>(mut action: impl FnMut() -> Result<T>) -> Result<T> {
    let (start, mut min_duration) = (Instant::now(), Duration::MAX);
    loop {
        let iteration_start = Instant::now();
        let result = black_box(action()?);
        min_duration = min_duration.min(iteration_start.elapsed());
        if start.elapsed() > Duration::from_secs(1) {
            println!("{}", min_duration.as_secs_f64());
            return Ok(result);
        }
    }
}
