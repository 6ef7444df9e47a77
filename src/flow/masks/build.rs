//! Compiles trained masks to plates, and writes their files.

use std::borrow::Cow;
use std::path::Path;

use crate::base::error::{Error, Result, ensure};
use crate::check::RuleResult;
use crate::diffractive::checks::check_planned_stack;
use crate::diffractive::import;
use crate::diffractive::import::UnitSource;
use crate::diffractive::import::images::{fit_images, read_images};
use crate::diffractive::passes::{MaskTarget, lower_to_plates};
use crate::diffractive::plates::{Artwork, Assembly, InputObject, MaskHardware, Plane};
use crate::diffractive::propagation::{ImageSet, OpticalField};
use crate::diffractive::simulation::MaskMeasures;
use crate::flow::design::BuildArtifacts;
use crate::flow::stored_hardware::StoredHardware;
use crate::flow::target::BuiltDesign;
use crate::flow::training_run::has_unfinished_run;
use crate::import::data::Dataset;
use crate::ir::Graph;
use crate::ir::diffractive::Mask;
use crate::passes::PassObserver;
use crate::spec::data::Source;
use crate::spec::design::Rounding;
use crate::spec::diffractive::DiffractiveSpec;
use crate::spec::grid::Grid;
use crate::spec::mask_process::HeightLevels;
use crate::spec::optical_setup::OpticalSetup;
use crate::spec::{DesignSpec, MaskProcess, Process};

const DEFAULT_FAB: &str = "polyjet-thz";
/// The maximum number of calibration samples that are read, which exceeds what refinement uses.
const MAX_CALIBRATION_SAMPLES: usize = 20_000;

/// A diffractive design that is ready to be written.
pub(crate) struct BuiltPlates {
    pub(super) hardware: MaskHardware,
    pub(super) graph: Graph,
    /// The field that each input object should produce.
    object_fields: Vec<OpticalField>,
    /// Remarks on what the passes did.
    notes: Vec<String>,
}

/// Loads the process that `spec` names, with the file formats that `network` selects.
pub(crate) fn load_mask_process(spec: &DesignSpec, network: &DiffractiveSpec) -> Result<MaskProcess> {
    let mut process = Process::load(spec.fab.as_deref().unwrap_or(DEFAULT_FAB), Path::new(""))?.into_mask_process()?;
    if !network.formats.is_empty() {
        process.set_formats(&network.formats).map_err(|error| error.at("diffractive.formats"))?;
    }
    Ok(process)
}

/// Opens `source` as greyscale images, which must be on `image_grid` if that is given. Also returns their grid.
pub(crate) fn open_images(spec: &DesignSpec, source: &Source, image_grid: Option<Grid>) -> Result<(Dataset, Grid)> {
    let mut data = Dataset::open(source, &spec.data.preprocessing())?;
    let grid = fit_images(&mut data, image_grid)?;
    Ok((data, grid))
}

/// Returns the grid that samples must have, or `None` if samples of any size are resized.
pub(crate) fn resolve_image_grid(
    spec: &DesignSpec,
    network: &DiffractiveSpec,
    setup: &OpticalSetup,
) -> Result<Option<Grid>> {
    match spec.data.shape.as_deref() {
        Some(&[rows, columns] | &[1, rows, columns] | &[rows, columns, 1]) if rows.min(columns) > 0 => {
            Ok(Some(Grid { rows, columns }))
        }
        Some(_) => Err(Error::new("a sample is a grey image, so give [rows, columns]").at("data.shape")),
        None => Ok(network.input.size.is_none().then_some(setup.grid)),
    }
}

/// Imports the masks of `network`, and lowers them to the levels and tiles of the process.
pub(crate) fn build_plates(
    spec: &DesignSpec,
    network: &DiffractiveSpec,
    observer: PassObserver<'_>,
) -> Result<BuiltPlates> {
    if let Some(masks) = network.masks.iter().find(|masks| spec.train.is_some() && !masks.exists()) {
        return Err(Error::new("the masks have not been trained yet")
            .in_file(masks)
            .hint("run `phasewright train` first"));
    }
    let unit_source = match (&spec.train, spec.given_keys.contains("diffractive.values")) {
        (Some(_), _) => UnitSource::Training,
        (None, true) => UnitSource::Declared,
        (None, false) => UnitSource::Default,
    };
    let process = load_mask_process(spec, network)?;
    let medium = process.resolve_medium(network.wavelength)?;
    let (setup, mut trained) = import::import_masks(network, unit_source, &medium)?;
    let image = resolve_image_grid(spec, network, &setup)?;
    trained.absorption = network.absorbing.then(|| medium.compute_absorption());

    // The test data's shape is checked before any long work.
    let mut test_data = spec.data.test.as_ref().map(|source| open_images(spec, source, image)).transpose()?;
    let mut sample_indices = network.objects.clone();
    sample_indices.sort_unstable();
    sample_indices.dedup();
    let (input_objects, object_fields) = build_input_objects(&sample_indices, test_data.as_mut(), &setup)
        .map_err(|error| error.at("diffractive.objects"))?;
    let read_calibration_images = |source: &Source| -> Result<ImageSet> {
        let (mut data, grid) = open_images(spec, source, image)?;
        read_images(&mut data, grid, setup.readout.class_count(), MAX_CALIBRATION_SAMPLES)
    };
    let calibration = spec.data.calibration_source().as_ref().map(read_calibration_images).transpose()?;

    let mut graph = import::graph::build_graph(
        &setup,
        &trained,
        test_data.map(|(_, grid)| grid).or(image).unwrap_or(setup.input.size),
    )?;
    let (levels, oversample, nearest) = (spec.levels, network.oversample(), spec.rounding == Rounding::Nearest);
    let calibration = calibration.as_ref();
    let target = MaskTarget {
        setup: &setup,
        trained: &trained,
        process: &process,
        max_level_count: levels,
        use_nearest_rounding: nearest,
        calibration,
        oversample,
    };
    let is_refined = lower_to_plates(&mut graph, &target, observer)?;
    let mut notes = Vec::from_iter(calibration.map(|data| match (nearest, is_refined) {
        (true, _) => "`--rounding nearest` makes no use of the calibration samples".to_owned(),
        (_, true) => format!("the levels were refined on {} calibration samples", data.image_count()),
        _ => "refinement did no better than rounding on held-out calibration samples, so it was dropped".to_owned(),
    }));
    if spec.train.is_some() && network.masks.iter().any(|masks| has_unfinished_run(masks)) {
        notes.push("a training run is unfinished, and these are the masks from before it".to_owned());
    }
    let seams = graph.collect_masks()[0].seams.clone();
    Ok(BuiltPlates {
        hardware: MaskHardware {
            setup,
            trained,
            image,
            oversample,
            levels,
            seams,
            objects: input_objects,
            process,
            is_thickness_corrected: true,
        },
        graph,
        object_fields,
        notes,
    })
}

impl BuiltPlates {
    /// Returns the measures of the plates as planned, and the results of the rules that need no files.
    pub(crate) fn evaluate_plan(&self) -> Result<(MaskMeasures, Vec<RuleResult>)> {
        let (height_levels, heights) = (self.hardware.resolve_height_levels()?, self.compute_heights()?);
        let distances = Assembly::plan_distances(&self.hardware, &height_levels, &heights).distances;
        let measures = MaskMeasures::from_heights(&self.hardware, &heights, &distances, height_levels.medium);
        Ok((measures, check_planned_stack(&self.hardware, &height_levels, &heights, &distances)))
    }

    /// Returns the height of each pixel of each plate, in metres.
    fn compute_heights(&self) -> Result<Vec<Vec<f32>>> {
        let compute_plate_heights = |mask: &Mask| {
            let (height_levels, level_indices) = mask.require_levels()?;
            Ok(level_indices
                .iter()
                .map(|&level_index| height_levels.levels[usize::from(level_index)].height as f32)
                .collect())
        };
        self.graph.collect_masks().into_iter().map(compute_plate_heights).collect()
    }
}

impl BuiltDesign for BuiltPlates {
    fn progress_label(&self) -> &'static str {
        "Writing the plates"
    }

    fn write_files(self: Box<Self>, directory: &Path) -> Result<(StoredHardware, BuildArtifacts)> {
        let height_levels = self.hardware.resolve_height_levels()?;
        let assembly = Assembly::plan_distances(&self.hardware, &height_levels, &self.compute_heights()?);
        let Self { hardware, graph, object_fields: objects, notes } = *self;
        let mut planes = Vec::new();
        for (layer_index, mask) in graph.collect_masks().into_iter().enumerate() {
            let (mask_levels, level_indices) = mask.require_levels()?;
            planes.push((Plane::Layer(layer_index), Artwork::Relief(mask_levels, Cow::Borrowed(level_indices))));
        }
        planes.push((Plane::Aperture, Artwork::Stencil(hardware.compute_aperture_stencil())));
        let object_levels = hardware.setup.input.is_complex().then_some(&height_levels);
        let artworks = objects.iter().map(|field| build_object_artwork(field, object_levels));
        planes.extend(hardware.objects.iter().map(|input_object| Plane::Object(input_object.sample)).zip(artworks));
        hardware.write_files(directory, &planes, &graph.collect_taps(), &assembly)?;
        Ok((StoredHardware::Masks(Box::new(hardware)), BuildArtifacts { notes, ..BuildArtifacts::default() }))
    }
}

/// Returns an input object and its field for each of the sorted `sample_indices` of `test_data`.
fn build_input_objects(
    sample_indices: &[usize],
    test_data: Option<&mut (Dataset, Grid)>,
    setup: &OpticalSetup,
) -> Result<(Vec<InputObject>, Vec<OpticalField>)> {
    let Some(&last_index) = sample_indices.last() else { return Ok(Default::default()) };
    let Some((data, image_grid)) = test_data else {
        return Err(Error::new("objects are made of test samples").hint("give those with --data"));
    };
    ensure!(
        last_index < data.sample_count(),
        "there is no sample {last_index}: the data has {}, counted from 0",
        data.sample_count()
    );
    data.resolve_class_labels(setup.readout.class_count())?;
    let (input, mut field, mut objects) = (&setup.input, OpticalField::zeros(setup.grid), Vec::new());
    for sample_index in 0..=last_index {
        let Some(batch) = data.next_batch(1)?.filter(|_| sample_indices.binary_search(&sample_index).is_ok()) else {
            continue;
        };
        input.write_input_field(
            &input.encode_image(&batch.values, *image_grid),
            input.term_grid(*image_grid),
            1,
            &mut field,
        );
        objects
            .push((InputObject { sample: sample_index, label: batch.labels.map(|labels| labels[0]) }, field.clone()));
    }
    Ok(objects.into_iter().unzip())
}

/// Returns the artwork of an input object. With `height_levels`, it is relief that gives the phase of `field`.
/// Otherwise it is a stencil, open where the amplitude exceeds half of its maximum.
fn build_object_artwork<'a>(field: &OpticalField, height_levels: Option<&'a HeightLevels>) -> Artwork<'a> {
    let iter_values = || field.grid().iter_positions().map(|(row, column)| field.get(row, column));
    let threshold = iter_values().map(|value| value.norm()).fold(0.0, f32::max) / 2.0;
    match height_levels {
        Some(height_levels) => Artwork::Relief(
            height_levels,
            iter_values().map(|value| height_levels.find_level_for_phase(value.arg()).0).collect(),
        ),
        None => Artwork::Stencil(iter_values().map(|value| value.norm() > threshold).collect()),
    }
}
