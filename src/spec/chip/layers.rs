//! Describes a process's mask layers and design rules.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::units::Length;
use crate::geometry::gds::GdsLayer;

/// The layers, keyed by purpose. Rules refer to a layer by its key, or by its `name` in `others`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Layers {
    pub(crate) core: Layer,
    pub(crate) heater: Layer,
    /// Wires and pads. There are no vias: metal touches any heater that it overlaps.
    pub(crate) metal: Layer,
    pub(crate) outline: Layer,
    pub(crate) text: Layer,
    /// Windows in the passivation over pads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) opening: Option<Layer>,
    /// The gratings' shallow etch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) etch: Option<Layer>,
    /// Layers that only foundry cells and other tools draw on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) others: Vec<NamedLayer>,
}

/// A mask layer with its width and space rules.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Layer {
    pub(crate) gds: GdsLayer,
    /// The minimum width of a shape.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) width: Option<Length>,
    /// The minimum space between shapes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) space: Option<Length>,
}

/// An additional mask layer, which rules refer to by `name`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NamedLayer {
    pub(crate) name: String,
    pub(crate) gds: GdsLayer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) width: Option<Length>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) space: Option<Length>,
}

/// The design rules, other than each layer's minimum width and space.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rules {
    pub(crate) grid: Length,
    /// The amount by which a distance may violate its rule, since curves are rounded to the grid.
    pub(crate) tolerance: Length,
    /// The maximum number of vertices in one polygon.
    pub(crate) max_vertices: usize,
    /// The maximum length of a cell name.
    pub(crate) max_name_length: usize,
    /// Whether a shape on a layer that the process does not list is a violation.
    pub(crate) only_listed_layers: bool,
    /// Whether a layer that holds text and no shape is a violation. The layout then has no labels.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) forbid_text_only_layers: bool,
    /// The maximum length difference between a core's longest and shortest waveguides.
    pub(crate) max_path_mismatch: Length,
    /// The minimum overlaps of pairs of layers, where they overlap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) overlaps: Vec<PairRule>,
    /// The minimum distances between shapes on pairs of layers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) separations: Vec<PairRule>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) enclosures: Vec<Enclosure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) densities: Vec<Density>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) corners: Vec<Corner>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) long_spaces: Vec<LongSpace>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) overhangs: Vec<Overhang>,
}

/// On `layer`, a gap that is longer than `length` is at least `space` wide.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LongSpace {
    pub(crate) layer: String,
    pub(crate) length: Length,
    pub(crate) space: Length,
}

/// Every shape on `layer` extends more than `by` beyond the shapes on `over`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Overhang {
    pub(crate) layer: String,
    pub(crate) over: String,
    pub(crate) by: Length,
}

/// The smallest corner angles, in degrees, that are exempt from a layer's width rule and space rule.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Corner {
    pub(crate) layer: String,
    pub(crate) width: f64,
    pub(crate) space: f64,
}

/// A minimum distance `by` that applies to two `layers`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PairRule {
    pub(crate) layers: [String; 2],
    pub(crate) by: Length,
}

/// Every shape on `inner` lies inside `outer`, at least `by` from its edge.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Enclosure {
    pub(crate) outer: String,
    pub(crate) inner: String,
    pub(crate) by: Length,
}

/// The allowed fraction of the outline, or of each square `window` of it, that `layer` covers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Density {
    pub(crate) layer: String,
    pub(crate) min: f64,
    pub(crate) max: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) window: Option<Length>,
}

impl Rules {
    /// Returns the smallest exempt corner angles of `layer`, for width and then space. The default allows for right
    /// angles that were rounded to the grid.
    pub(crate) fn get_corner_degrees(&self, layer: &str) -> [f64; 2] {
        let corner = self.corners.iter().find(|corner| corner.layer.eq_ignore_ascii_case(layer));
        corner.map_or([80.0; 2], |corner| [corner.width, corner.space])
    }
}

impl Layers {
    /// Iterates over all layers, each with its name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, Layer)> {
        let standard_layers = [
            ("core", Some(self.core)),
            ("etch", self.etch),
            ("heater", Some(self.heater)),
            ("metal", Some(self.metal)),
            ("opening", self.opening),
            ("outline", Some(self.outline)),
            ("text", Some(self.text)),
        ];
        let additional_layers = (self.others.iter())
            .map(|&NamedLayer { ref name, gds, width, space }| (name.as_str(), Layer { gds, width, space }));
        standard_layers.into_iter().filter_map(|(name, layer)| Some((name, layer?))).chain(additional_layers)
    }

    /// Returns the layer that marks a cell as a black box, if the process has one.
    pub(crate) fn find_black_box_layer(&self) -> Option<GdsLayer> {
        self.find_layer("BlackBox").map(|layer| layer.gds)
    }

    /// Returns the layer called `name`, ignoring letter case.
    pub(crate) fn find_layer(&self, name: &str) -> Option<Layer> {
        self.iter().find(|(layer_name, _)| layer_name.eq_ignore_ascii_case(name)).map(|(_, layer)| layer)
    }
}
