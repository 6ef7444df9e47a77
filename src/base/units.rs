//! Quantities with units in their types, written as `1550 nm` or `25 mW`.
//!
//! Each quantity stores its value in SI units. A prefix shifts the decimal exponent instead of multiplying, so
//! `0.4 mm` and `400 µm` are the same number, and every quantity round-trips through text exactly.

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};
use std::str::FromStr;

use super::error::{Error, Result, bail, ensure};
use super::keyword::serde_as_text;

/// The speed of light in vacuum, in metres per second.
pub(crate) const SPEED_OF_LIGHT: f64 = 299_792_458.0;

/// A unit symbol and the power of ten that converts it to SI.
type UnitSymbol = (&'static str, i32);

/// Declares a quantity type. It is printed in the units after `prints`, and also parsed from those after `reads`.
macro_rules! quantity {
    ($(#[$meta:meta])* $name:ident, $description:literal, prints $units:expr, reads $aliases:expr) => {
        #[doc = concat!("The type of ", $description, ", stored in SI units.")]
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
        pub struct $name(f64);

        impl $name {
            /// Creates the quantity from its value in SI units.
            pub const fn from_si(value: f64) -> Self {
                Self(value)
            }

            /// Returns the value in SI units.
            pub const fn si(self) -> f64 {
                self.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                parse_quantity(text, $description, $units, $aliases).map(Self)
            }
        }

        /// A precision, as in `{:.3}`, is the number of significant digits.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                format_quantity(self.0, $units, f)
            }
        }

        serde_as_text!($name, concat!($description, " with its unit"), build_quantity_schema($units, $aliases));

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }
        }

        impl Mul<f64> for $name {
            type Output = Self;
            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Div for $name {
            type Output = f64;
            fn div(self, other: Self) -> f64 {
                self.0 / other.0
            }
        }
    };
}

quantity!(
    Length,
    "a length",
    prints & [("nm", -9), ("µm", -6), ("mm", -3), ("m", 0)],
    reads & [("cm", -2), ("micron", -6), ("microns", -6)]
);
quantity!(Time, "a time", prints & [("ps", -12), ("ns", -9), ("µs", -6), ("ms", -3), ("s", 0)], reads & []);
quantity!(Power, "a power", prints & [("µW", -6), ("mW", -3), ("W", 0), ("kW", 3)], reads & [("nW", -9)]);
quantity!(
    Energy,
    "an energy",
    prints & [("fJ", -15), ("pJ", -12), ("nJ", -9), ("µJ", -6), ("mJ", -3), ("J", 0)],
    reads & []
);
quantity!(Voltage, "a voltage", prints & [("mV", -3), ("V", 0)], reads & []);
quantity!(Current, "a current", prints & [("µA", -6), ("mA", -3), ("A", 0)], reads & [("pA", -12), ("nA", -9)]);
quantity!(
    Resistance,
    "a resistance",
    prints & [("ohm", 0), ("kohm", 3)],
    reads & [("Ω", 0), ("kΩ", 3), ("ohms", 0), ("kohms", 3)]
);
quantity!(
    /// A current's noise, in amperes per root hertz.
    CurrentNoise, "a noise current", prints &[("pA/√Hz", -12)], reads &[("pA/rtHz", -12), ("pA/sqrt(Hz)", -12)]);
quantity!(
    /// Symbols or cycles per second.
    Rate, "a rate",
    prints &[("Bd", 0), ("kBd", 3), ("MBd", 6), ("GBd", 9)],
    reads &[("Hz", 0), ("kHz", 3), ("MHz", 6), ("GHz", 9), ("THz", 12), ("Gbaud", 9)]);
quantity!(
    /// Optical power lost, in decibels.
    Loss, "a loss", prints &[("dB", 0)], reads &[]);
quantity!(
    /// Optical power lost per length, in decibels per metre.
    Attenuation, "a loss per length", prints &[("dB/cm", 2)], reads &[("dB/m", 0), ("dB/mm", 3)]);

/// A width and a height, written `11.47x4.9` (in mm) or `11.47 mm x 4900 µm`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Size {
    /// The extent along x.
    pub width: Length,
    /// The extent along y.
    pub height: Length,
}

impl Length {
    pub(crate) fn from_nm(nanometres: i64) -> Self {
        Self(nanometres as f64 / 1e9)
    }

    /// Returns the length rounded to the nearest nanometre.
    pub(crate) fn nm(self) -> i64 {
        (self.0 * 1e9).round() as i64
    }

    pub(crate) fn um(self) -> f64 {
        self.0 * 1e6
    }

    pub(crate) fn mm(self) -> f64 {
        self.0 * 1e3
    }
}

impl Loss {
    /// Returns the factor by which this loss multiplies a field amplitude.
    pub(crate) fn amplitude_factor(self) -> f64 {
        libm::pow(10.0, -self.0 / 20.0)
    }
}

impl Mul<Length> for Attenuation {
    type Output = Loss;
    fn mul(self, length: Length) -> Loss {
        Loss(self.0 * length.0)
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((width, height)) = text.split_once(['x', 'X', '×']) else {
            bail!("`{text}` is not a size: write it as 11.47x4.9, in mm");
        };
        // The height's unit also applies to a width without a unit.
        let unit = Some(split_unit(height).1).filter(|unit| !unit.is_empty()).unwrap_or("mm");
        let parse_side = |side: &str| match split_unit(side) {
            (number, "") => format!("{number} {unit}").parse::<Length>(),
            _ => side.parse(),
        };
        let size = Self { width: parse_side(width)?, height: parse_side(height)? };
        ensure!(size.width.0 > 0.0 && size.height.0 > 0.0, "both sides of `{text}` must be above zero");
        Ok(size)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.width.fmt(f)?;
        f.write_str(" × ")?;
        self.height.fmt(f)
    }
}

serde_as_text!(Size, "a size such as 11.47x4.9");

/// Returns the schema of a string with a number followed by one of `units` or `aliases`.
fn build_quantity_schema(units: &[UnitSymbol], aliases: &[UnitSymbol]) -> schemars::Schema {
    let to_pattern = |unit: &UnitSymbol| unit.0.replace('µ', "[µμu]").replace('(', "\\(").replace(')', "\\)");
    let symbols = Vec::from_iter(units.iter().chain(aliases).map(to_pattern)).join("|");
    schemars::json_schema!({ "type": "string", "pattern": format!(r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?\s*({symbols})$") })
}

/// Splits `text` after its last digit or decimal point into the trimmed number and unit.
fn split_unit(text: &str) -> (&str, &str) {
    let end = text.rfind(|c: char| c.is_ascii_digit() || c == '.').map_or(0, |last_index| last_index + 1);
    (text[..end].trim(), text[end..].trim())
}

/// Parses a number and unit to an SI value. `description`, such as "a length", names the quantity in errors.
fn parse_quantity(text: &str, description: &str, units: &[UnitSymbol], aliases: &[UnitSymbol]) -> Result<f64> {
    let (number, symbol) = split_unit(text);
    let iter_units = || units.iter().chain(aliases);
    let list_symbols = || iter_units().map(|unit| unit.0).collect::<Vec<_>>().join(", ");
    ensure!(!number.contains(','), "`{text}` has a comma: write decimals with a point, and no thousands separator");
    ensure!(!text.contains('\u{fffd}'), "`{text}` is not in UTF-8: save the file as that, or write u for µ");
    ensure!(!symbol.is_empty(), "`{text}` has no unit: {description} takes one of {}", list_symbols());

    // Letter case is ignored, except for a leading m or M, which distinguishes milli from mega.
    let normalise_symbol = |symbol: &str| (symbol.starts_with('M'), symbol.to_lowercase().replace(['µ', 'μ'], "u"));
    let Some((_, unit_exponent)) = iter_units().find(|unit| normalise_symbol(unit.0) == normalise_symbol(symbol))
    else {
        bail!("`{text}` is not {description}: the unit must be one of {}", list_symbols());
    };
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let value =
        exponent.parse::<i16>().ok().and_then(|e| format!("{digits}e{}", i32::from(e) + unit_exponent).parse().ok());
    match value {
        Some(value) if f64::is_finite(value) => Ok(value),
        _ => bail!("`{text}` does not start with a finite number"),
    }
}

/// Writes the SI `value` in the largest of `units` that does not exceed its magnitude, or else in the smallest.
fn format_quantity(value: f64, units: &[UnitSymbol], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let scientific = match f.precision() {
        Some(digit_count) => format!("{value:.*e}", digit_count.saturating_sub(1)),
        None => format!("{value:e}"),
    };
    let Some((mantissa, Ok(exponent))) = scientific.split_once('e').map(|(m, e)| (m, e.parse::<i32>())) else {
        return write!(f, "{value} {}", units[0].0);
    };
    let (symbol, unit_exponent) = units.iter().rfind(|unit| unit.1 <= exponent).unwrap_or(&units[0]);
    if value == 0.0 {
        return write!(f, "0 {symbol}");
    }
    let (sign, digits) = (if value < 0.0 { "-" } else { "" }, mantissa.replace(['-', '.'], ""));
    match usize::try_from(exponent - unit_exponent + 1) {
        Ok(integer_digit_count) if integer_digit_count >= digits.len() => {
            write!(f, "{sign}{digits:0<integer_digit_count$} {symbol}")
        }
        Ok(integer_digit_count) if integer_digit_count > 0 => {
            write!(f, "{sign}{}.{} {symbol}", &digits[..integer_digit_count], &digits[integer_digit_count..])
        }
        _ => write!(f, "{sign}0.{}{digits} {symbol}", "0".repeat((unit_exponent - exponent - 1) as usize)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equivalent_length_notations_parse_to_the_same_value() {
        for text in ["0.4 mm", "400 µm", "400um", "400 μm", "400 UM", "4e5 nm", " .04 cm ", "400\u{a0}microns"] {
            assert_eq!(text.parse(), Ok(Length::from_si(0.0004)), "{text}");
        }
    }

    #[test]
    fn invalid_quantity_is_rejected_with_its_cause() {
        for (text, cause) in
            [("25", "no unit"), ("25 MW", "not a power"), ("2,5 mW", "comma"), ("1e999 W", "finite"), ("mW", "finite")]
        {
            assert!(text.parse::<Power>().unwrap_err().to_string().contains(cause), "{text}");
        }
    }

    #[test]
    fn quantities_round_trip_through_text_exactly() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let length = Length::from_si((rng.f64() - 0.5) * 10f64.powi(rng.i32(-14..5)));
            assert_eq!(length.to_string().parse(), Ok(length));
        }
        assert_eq!(format!("{:.3}", Power::from_si(0.99996)), "1.00 W");
        assert_eq!(Attenuation::from_si(300.0).to_string(), "3 dB/cm");
    }

    #[test]
    fn size_unit_defaults_to_millimetres() {
        let size: Size = "11.47x4.9".parse().unwrap();
        for text in ["11470 x 4900 um", "1.147 cm × 4.9 mm", &size.to_string()] {
            assert_eq!(text.parse(), Ok(size), "{text}");
        }
        assert!("0x4".parse::<Size>().is_err());
    }
}
