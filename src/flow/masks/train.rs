//! Trains a diffractive network on labelled images, and writes the masks that the design file names.

use std::path::PathBuf;

use serde_json::json;

use super::build;
use crate::base::error::{Error, InFile, Result};
use crate::base::text::has_extension;
use crate::diffractive::import::images::read_images;
use crate::diffractive::passes::seams;
use crate::diffractive::propagation::ImageSet;
use crate::diffractive::training;
use crate::diffractive::training::{MaskParameterization, TrainableMaskNetwork};
use crate::flow::training_run::{
    TrainingOptions, TrainingOutcome, TrainingRun, compute_data_checksum, require_training_source,
    validate_training_data,
};
use crate::import::array::MAX_VALUES;
use crate::spec::DesignSpec;
use crate::spec::diffractive::{DiffractiveSpec, Sign, Values};
use crate::spec::mask_process::FabricationMethod;
use crate::spec::mask_process::HeightLevels;
use crate::spec::optical_setup::OpticalSetup;
use crate::spec::train::TrainSpec;
use crate::train::{GradientDescent, TrainingState};

/// Trains `network`, and writes its masks.
pub(crate) fn train_masks(
    spec: &DesignSpec,
    network: &DiffractiveSpec,
    session: TrainingOptions<'_>,
) -> Result<TrainingOutcome> {
    let (settings, path) = resolve_training_settings(spec, network)?;
    let run = TrainingRun::new(path, ["the masks exist", "another file"], session)?;
    let grid = network.rings.as_ref().map_or(settings.grid, |rings| rings.grid);
    if settings.grid.is_some_and(|train_grid| Some(train_grid) != grid) {
        return Err(Error::new("ring masks take their size from `rings.grid`").at("train.grid"));
    }
    let setup =
        network.build_setup(grid.ok_or_else(|| Error::new("the masks' size must be given").at("train.grid"))?)?;
    if setup.layer_count() * setup.grid.oversampled(network.oversample()).pixel_count() > MAX_VALUES / 8 {
        return Err(
            Error::new(format!("training is limited to {} points in all masks", MAX_VALUES / 8)).at("train.grid")
        );
    }
    // A design that cannot be made is refused before it is trained.
    let height_levels = resolve_height_levels(spec, network, &setup)?;
    let mut rng = fastrand::Rng::with_seed(settings.seed);
    let layers =
        MaskParameterization::new(network, &setup, network.absorbing.then(|| height_levels.clone()), &mut rng)?;
    if has_extension(path, "npy") && !layers.is_single_array() {
        return Err(Error::new("rings and learned weights need a .npz file").at("diffractive.masks"));
    }
    let images = read_training_images(spec, network, &setup)?;
    let descent = GradientDescent::new(
        settings,
        images.image_count(),
        training::select_default_hyperparameters(network, &setup),
    )?;
    let run_description = json!({
        "setup": setup,
        "propagator": network.propagator,
        "boundary": network.boundary,
        "oversample": network.oversample(),
        "rings": network.rings,
        "expressway": network.expressway,
        "index": network.absorbing.then_some([height_levels.medium.index.re, height_levels.medium.index.im]),
        "heights": network.absorbing.then(|| Vec::from_iter(height_levels.levels.iter().map(|level| level.height))),
        "train": settings,
        "data": compute_data_checksum(&images.pixels, &images.labels),
    });
    let state =
        run.resume_state(TrainingState::new(run_description, layers.initialize_parameters(settings.start, &mut rng)))?;
    let model = TrainableMaskNetwork::new(network, &setup, &layers, settings, &images, &descent.training_indices);
    run.run_descent(descent, model, state, |_, state| layers.save_masks(path, &state.best, &setup))
}

/// Validates the design for training. Returns the training settings and the path of the mask file to write.
fn resolve_training_settings<'a>(
    spec: &'a DesignSpec,
    network: &'a DiffractiveSpec,
) -> Result<(&'a TrainSpec, &'a PathBuf)> {
    let Some(settings) = &spec.train else {
        return Err(Error::new("training needs a design file with `diffractive` and `train` sections")
            .hint("the minimum is `train: {grid: 200}`"));
    };
    let is_plain_radians = network.values == Values::Radians && network.sign == Sign::Plus;
    if !(is_plain_radians && network.arrays.is_empty() && network.axes.is_empty() && network.flip.is_empty()) {
        let error = Error::new("trained masks are written as plain radians").at("diffractive");
        return Err(error.hint("leave out `arrays`, `values`, `sign`, `axes` and `flip`"));
    }
    let is_writable = |path: &PathBuf| {
        let is_numpy = has_extension(path, "npy") || has_extension(path, "npz");
        is_numpy && !path.file_name().unwrap_or_default().to_string_lossy().contains('*')
    };
    match &network.masks[..] {
        [path] if is_writable(path) => Ok((settings, path)),
        _ => Err(Error::new("trained masks go to one .npz or .npy file").at("diffractive.masks")),
    }
}

/// Returns the height levels of the design's plates, or an error if the process cannot make the plates.
fn resolve_height_levels(spec: &DesignSpec, network: &DiffractiveSpec, setup: &OpticalSetup) -> Result<HeightLevels> {
    let process = build::load_mask_process(spec, network)?;
    let height_levels =
        seams::plan_seams(setup, &process).and_then(|_| process.build_uniform_levels(setup.wavelength, spec.levels))?;
    if let FabricationMethod::Print(print) = process.method()
        && let Some(gap) = setup.gaps[1..].iter().find(|&&gap| gap < print.compute_frame_height(&height_levels))
    {
        return Err(Error::new(format!(
            "{gap} cannot hold a plate of {:.4}",
            print.compute_frame_height(&height_levels)
        ))
        .at("diffractive.gaps"));
    }
    Ok(height_levels)
}

/// Reads all training images with their labels.
fn read_training_images(spec: &DesignSpec, network: &DiffractiveSpec, setup: &OpticalSetup) -> Result<ImageSet> {
    let source = &require_training_source(spec)?;
    let (mut data, grid) = build::open_images(spec, source, build::resolve_image_grid(spec, network, setup)?)?;
    validate_training_data(&data, grid.pixel_count()).in_file(&source.samples)?;
    read_images(&mut data, grid, setup.readout.class_count(), usize::MAX).in_file(&source.samples)
}
