//! What violates each rule, and how to correct it.

const RESTORE_LAYOUT: &str = "Restore the compiled layout, or compile the design again.";
const CORRECT_SHAPES: &str =
    "Correct the shapes at the reported position, or waive the violation if the foundry accepts it.";
const REDUCE_DESIGN: &str =
    "Reduce the design, for example with a smaller `tile` or fewer `cores`, or raise the limit in `budgets`.";
const REDUCE_CURRENT: &str = "Widen the conductor or lower `heater.max_voltage` in the process file.";
const CHANGE_MASK_PROCESS: &str =
    "Choose a process or `pitch` that permits the geometry, and compile the design again.";
const RESTORE_FILES: &str = "Restore the compiled files, or compile the design again.";

/// Returns the condition that violates the rule `id`, and its remedy. An unknown rule has a general description.
pub(crate) fn get_description(id: &str) -> (&'static str, &'static str) {
    match id {
        "empty" => (
            "No layer with a width or space rule has a shape.",
            "Check that `--fab` names the process that the file was drawn for.",
        ),
        "outline" => {
            ("The outline is missing, or a shape lies outside it.", "Draw an outline that contains every shape.")
        }
        "die-size" => (
            "The chip does not have a size that the die allows.",
            "Use the size that the message gives, or reduce `tile` or `cores`.",
        ),
        "layout" => {
            ("The design has no layout.", "Remove the cause that the message gives, and compile the design again.")
        }
        "self-crossing" => ("A polygon crosses itself.", CORRECT_SHAPES),
        "top-cell" => (
            "The file has several top cells, or one with the wrong name.",
            "Keep one top cell, named as `outline.top_cell` requires.",
        ),
        "cell-name" => (
            "A cell name is too long or has an illegal character.",
            "Rename the cell within `rules.max_name_length` letters, digits, _, $ or ?.",
        ),
        "layer" => (
            "A cell draws on a layer that the process does not list.",
            "Remove the shapes, or list the layer in `layers.others`.",
        ),
        "text-only-layer" => ("A layer has text but no shape.", "Remove the text, or draw the label as polygons."),
        "vertices" => (
            "A polygon or path has too many vertices.",
            "Split it into shapes of at most `rules.max_vertices` vertices.",
        ),
        "grid" => ("A vertex or placement is off the manufacturing grid.", "Snap it to `rules.grid`."),
        "placement" => (
            "A cell is magnified, or rotated by other than a right angle.",
            "Flatten the instance and snap it to `rules.grid`.",
        ),
        "open" => ("A waveguide, wire or heater is disconnected.", RESTORE_LAYOUT),
        "short" => ("Waveguides, pads or heaters are connected that must be separate.", RESTORE_LAYOUT),
        "heater" => ("A heater is on the wrong waveguide or pad, or has the wrong size.", RESTORE_LAYOUT),
        "coupler" => ("A coupler is missing, unintended or has the wrong dimensions.", RESTORE_LAYOUT),
        "delay" => ("An optical path has the wrong delay or loss.", RESTORE_LAYOUT),
        "crossing" => ("A waveguide crossing is missing, unintended or misshapen.", RESTORE_LAYOUT),
        "arm-imbalance" => ("The arms of an MZI differ in length.", RESTORE_LAYOUT),
        "path-mismatch" => ("The paths of a core differ by more than `rules.max_path_mismatch`.", RESTORE_LAYOUT),
        "bend-radius" => ("A bend is tighter than `waveguide.min_radius`.", RESTORE_LAYOUT),
        "waveguide-width" => ("A waveguide does not have the width of the process.", RESTORE_LAYOUT),
        "spiral-length" => ("A test spiral does not have the length in its port names.", RESTORE_LAYOUT),
        "unexpected-geometry" => (
            "A compiled shape was changed, or a shape was added near a waveguide.",
            "Restore the compiled layout, or waive an intended edit by its position.",
        ),
        "table" => ("A table, netlist or schedule disagrees with the codes or with its compiled copy.", RESTORE_FILES),
        "pad-count" => ("The chip has more pads than the limit.", REDUCE_DESIGN),
        "loss" => ("The worst optical path loses more than `budgets.max_loss`.", REDUCE_DESIGN),
        "heater-power" => ("The heaters draw more than `budgets.max_heater_power`.", REDUCE_DESIGN),
        "programs" => (
            "The design has more programs than `budgets.max_programs`.",
            "Use a larger `tile` or a smaller model, or raise the limit.",
        ),
        "mzis" => ("The chip has more MZIs than `budgets.max_mzis`.", REDUCE_DESIGN),
        "delay-length" => (
            "The delay lines are longer than `budgets.max_delay_length`.",
            "Set `delay: electronic`, or raise the limit.",
        ),
        "energy" => ("One inference takes more than `budgets.max_energy`.", REDUCE_DESIGN),
        "effective-bits" => (
            "Receiver noise leaves fewer bits than `budgets.min_effective_bits`.",
            "Use a smaller `tile` or a lower `system.symbol_rate`.",
        ),
        "converter-error" => {
            ("Rounding in the input DACs and the ADCs exceeds the error budget.", "Raise `input_bits` or `adc_bits`.")
        }
        "noise" => (
            "Receiver or detector noise exceeds the error budget.",
            "Reduce the optical loss, for example with a smaller `tile`, or raise the source power.",
        ),
        "optical-power" => (
            "A waveguide or grating carries more optical power than the process allows.",
            "Lower the optical power under `system` to within `waveguide.max_power` and `grating.max_power`.",
        ),
        "heater-voltage" => (
            "A heater and its wires need more than `heater.max_voltage` for 2π.",
            "Raise `heater.max_voltage`, or reduce the series resistance.",
        ),
        "heater-current" => (
            "A heater carries more than `heater.max_current` at full scale.",
            "Lower `heater.max_voltage`, or use a heater of higher resistance.",
        ),
        "current-density" => ("A wire carries more current than its width allows.", REDUCE_CURRENT),
        "pad-current" => ("A pad carries more than `pad.max_current`.", REDUCE_CURRENT),
        "solid" => ("A plate is not one closed, manifold solid.", RESTORE_FILES),
        "feature" => ("A wall or slot is narrower than the process allows.", CHANGE_MASK_PROCESS),
        "aspect" => ("A wall or slot exceeds the largest aspect ratio of the process.", CHANGE_MASK_PROCESS),
        "thickness" => ("A pixel is outside the thickness range of the process.", CHANGE_MASK_PROCESS),
        "plate-size" => ("A part is larger than the process can make.", CHANGE_MASK_PROCESS),
        "gap" => (
            "A plate does not fit its gap, or a spacer has the wrong length.",
            "Enlarge the gap or restore the spacer, and compile the design again.",
        ),
        "frame" => ("The frame of a plate has the wrong holes, height or orientation.", RESTORE_FILES),
        "aperture" => ("The openings of the aperture are not the detectors.", RESTORE_FILES),
        "substrate" => ("The substrate shifts the phase of diffracted light too far.", CHANGE_MASK_PROCESS),
        "formats" => ("Two file formats of one plate differ.", RESTORE_FILES),
        // These ids start with the names of layers.
        _ if id.ends_with("-long-space") => ("A long gap is narrower than the process allows.", CORRECT_SHAPES),
        _ if id.ends_with("-space") => ("A gap is narrower than the process allows.", CORRECT_SHAPES),
        _ if id.ends_with("-width") => ("A shape is narrower than the process allows.", CORRECT_SHAPES),
        _ if id.ends_with("-overlap") => ("Shapes on two layers overlap by too little.", CORRECT_SHAPES),
        _ if id.ends_with("-separation") => ("Shapes on two layers overlap or are too close.", CORRECT_SHAPES),
        _ if id.ends_with("-enclosure") => {
            ("A shape is not enclosed by another layer with the required margin.", CORRECT_SHAPES)
        }
        _ if id.ends_with("-overhang") => ("A shape does not extend far enough beyond another layer.", CORRECT_SHAPES),
        _ if id.ends_with("-density") => ("The coverage of a layer is outside its limits.", CORRECT_SHAPES),
        _ => ("The design fails a sign-off check.", "Remove the cause that the message gives, and check again."),
    }
}
