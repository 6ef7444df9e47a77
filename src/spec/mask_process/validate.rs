//! Validates a mask process.

use super::{FabricationMethod, MaskProcess, Material};
use crate::base::error::{Error, Result, ensure};
use crate::base::units::Length;
use crate::spec::spreads::ProcessVariation;

impl MaskProcess {
    /// Checks that there is one method and that each value is in range. An error is located at the invalid key.
    pub(crate) fn validate(&self) -> Result<()> {
        let check_condition =
            |condition: bool, key: &str, cause: &str| if condition { Ok(()) } else { Err(Error::new(cause).at(key)) };
        self.variation.validate()?;
        let methods = [self.print.is_some(), self.etch.is_some(), self.slm.is_some()];
        ensure!(
            methods.iter().filter(|&&is_given| is_given).count() == 1,
            "a process has one of `print`, `etch` and `slm`"
        );
        let lengths = match self.method() {
            FabricationMethod::Print(print) => {
                let are_distinct =
                    (0..print.formats.len()).all(|index| !print.formats[..index].contains(&print.formats[index]));
                check_condition(
                    are_distinct && !print.formats.is_empty(),
                    "print.formats",
                    "must list one or more, each once",
                )?;
                let (frame, thickness) =
                    (("print.frame", print.frame, 0.0), ("print.frame_thickness", print.frame_thickness, 0.0));
                let (spacer, clearance) =
                    (("print.longest_spacer", print.longest_spacer, 0.0), ("print.clearance", print.clearance, 0.0));
                vec![
                    ("print.layer", print.layer, 1e-9),
                    ("print.base", print.base, 1e-9),
                    frame,
                    thickness,
                    spacer,
                    clearance,
                ]
            }
            FabricationMethod::Etch(etch) => {
                check_condition((1..=8).contains(&etch.masks), "etch.masks", "must be from 1 to 8")?;
                vec![
                    ("etch.substrate", etch.substrate, 1e-9),
                    ("etch.depth_step", etch.depth_step, 1e-12),
                    ("etch.frame", etch.frame, 0.0),
                ]
            }
            FabricationMethod::Slm(slm) => {
                check_condition(
                    (1..=1 << 26).contains(&slm.pixels.pixel_count()),
                    "slm.pixels",
                    "must be from 1 to 2²⁶ in all",
                )?;
                vec![("slm.pitch", slm.pitch, 1e-9)]
            }
        };
        for (key, length, minimum) in lengths {
            check_condition(
                (minimum..=1.0).contains(&length.si()),
                key,
                &format!("must be from {} to 1 m", Length::from_si(minimum)),
            )?;
        }
        if self.slm.is_none() {
            check_condition(
                self.rules.is_some_and(|rules| rules.max_aspect > 0.0),
                "rules",
                "must be given, with a `max_aspect` above zero",
            )?;
            let is_ascending = self.material.is_sorted_by(|a, b| a.wavelength < b.wavelength);
            check_condition(
                is_ascending && !self.material.is_empty(),
                "material",
                "must list one or more wavelengths, rising",
            )?;
            let is_physical =
                |point: &Material| (1.001..=100.0).contains(&point.index) && (0.0..=10.0).contains(&point.extinction);
            check_condition(
                self.material.iter().all(is_physical),
                "material",
                "needs an `index` above 1 and an `extinction` from 0",
            )?;
        }
        Ok(())
    }
}
