//! A GDSII file's layers, merged, under the names that a process gives them.

use rayon::prelude::*;

use crate::base::error::Result;
use crate::geometry::gds::Library;
use crate::geometry::{LayerRegion, Point, Rect, check_shape_limit};
use crate::spec::ChipProcess;

/// The layers that circuit extraction needs.
const CIRCUIT_LAYERS: [&str; 5] = ["core", "etch", "heater", "metal", "opening"];

/// A GDSII library with the merged region of each layer that a check needs.
pub(crate) struct MergedLayout {
    pub(crate) library: Library,
    layers: Vec<(String, LayerRegion)>,
    empty_region: LayerRegion,
}

impl MergedLayout {
    /// Merges every layer that a design rule of `process` refers to.
    pub(crate) fn for_rules(library: Library, process: &ChipProcess) -> Result<Self> {
        let rules = &process.rules;
        let paired_layers = rules.overlaps.iter().chain(&rules.separations).flat_map(|rule| &rule.layers);
        let enclosure_layers = rules.enclosures.iter().flat_map(|rule| [&rule.outer, &rule.inner]);
        let overhang_layers = rules.overhangs.iter().flat_map(|rule| [&rule.layer, &rule.over]);
        let long_space_layers = rules.long_spaces.iter().map(|rule| &rule.layer);
        let density_layers = rules.densities.iter().map(|rule| &rule.layer);
        let rule_layers = paired_layers
            .chain(enclosure_layers)
            .chain(overhang_layers)
            .chain(long_space_layers)
            .chain(density_layers)
            .map(String::as_str);
        // With `only_listed_layers`, every listed layer is fabricated, so each is included.
        let dimensioned_layers = process
            .layers
            .iter()
            .filter(|(_, layer)| rules.only_listed_layers || layer.width.or(layer.space).is_some());
        let names: Vec<_> = rule_layers
            .chain(dimensioned_layers.map(|(name, _)| name))
            .chain(CIRCUIT_LAYERS)
            .chain(["outline"])
            .collect();
        Self::new(library, process, &names)
    }

    /// Merges only the layers that circuit extraction needs.
    pub(crate) fn for_tracing(library: Library, process: &ChipProcess) -> Result<Self> {
        Self::new(library, process, &CIRCUIT_LAYERS)
    }

    /// Returns the layer's region, which is empty if the process has no layer called `name`.
    pub(crate) fn layer(&self, name: &str) -> &LayerRegion {
        self.layers()
            .find(|(layer_name, _)| layer_name.eq_ignore_ascii_case(name))
            .map_or(&self.empty_region, |(_, region)| region)
    }

    /// Returns the name and region of each merged layer.
    pub(crate) fn layers(&self) -> impl Iterator<Item = (&str, &LayerRegion)> {
        self.layers.iter().map(|(name, region)| (name.as_str(), region))
    }

    /// Returns the centre of all shapes, which locates violations that concern the whole file.
    pub(crate) fn compute_centre(&self) -> Point {
        self.layers().map(|(_, region)| region.bounds()).fold(Rect::EMPTY, Rect::union).centre()
    }

    fn new(library: Library, process: &ChipProcess, names: &[&str]) -> Result<Self> {
        let is_requested = |name: &str| names.iter().any(|requested_name| requested_name.eq_ignore_ascii_case(name));
        let layers: Vec<_> = process.layers.iter().filter(|(name, _)| is_requested(name)).collect();
        check_shape_limit(&library, &Vec::from_iter(layers.iter().map(|(_, layer)| layer.gds)))?;
        let regions = layers
            .par_iter()
            .map(|(name, layer)| Ok(((*name).to_owned(), LayerRegion::from_layer(&library, layer.gds)?)));
        // Collected first, so that the error does not depend on which thread came first.
        let layers = regions.collect::<Vec<Result<_>>>().into_iter().collect::<Result<_>>()?;
        Ok(Self { library, layers, empty_region: LayerRegion::default() })
    }
}
