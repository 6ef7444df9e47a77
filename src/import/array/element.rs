//! The element types of stored arrays.

use crate::base::error::{Result, ensure};

/// The encoding of one stored value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ArrayElementType {
    /// NumPy's type code (`b`, `i`, `u`, `f` or `c`), or `B` for a little-endian bfloat16.
    type_code: u8,
    byte_count: usize,
    is_big_endian: bool,
}

impl ArrayElementType {
    /// Returns an error unless `type_code` and `byte_count` describe a supported number type.
    pub(crate) fn new(type_code: u8, byte_count: usize, is_big_endian: bool) -> Result<Self> {
        let is_supported = matches!(
            (type_code, byte_count),
            (b'b', 1) | (b'B', 2) | (b'i' | b'u', 1 | 2 | 4 | 8) | (b'f', 2 | 4 | 8) | (b'c', 8 | 16)
        );
        ensure!(is_supported, "the array's type `{}{byte_count}` is not a number of up to 64 bits", type_code as char);
        Ok(Self { type_code, byte_count, is_big_endian })
    }

    /// The size of one value in bytes.
    pub(crate) fn byte_count(self) -> usize {
        self.byte_count
    }

    pub(crate) fn is_integer(self) -> bool {
        matches!(self.type_code, b'i' | b'u')
    }

    pub(crate) fn is_complex(self) -> bool {
        self.type_code == b'c'
    }

    /// Decodes `bytes` and appends the values to `output`. A complex value gives its real, then its imaginary part.
    pub(crate) fn decode_values<T>(self, bytes: &[u8], output: &mut Vec<T>, mut convert: impl FnMut(f64) -> T) {
        macro_rules! decode_as {
            ($type:ty) => {{
                let encoded_elements = bytes.as_chunks().0.iter();
                let mut convert_value = |value: $type| convert(value as f64);
                if self.is_big_endian {
                    output.extend(encoded_elements.map(|&value| convert_value(<$type>::from_be_bytes(value))));
                } else {
                    output.extend(encoded_elements.map(|&value| convert_value(<$type>::from_le_bytes(value))));
                }
            }};
        }
        match (self.type_code, self.byte_count) {
            (b'f', 2) => output.extend(bytes.as_chunks().0.iter().map(|&value| {
                let from_bytes = if self.is_big_endian { half::f16::from_be_bytes } else { half::f16::from_le_bytes };
                convert(from_bytes(value).to_f64())
            })),
            (b'B', _) => {
                output.extend(bytes.as_chunks().0.iter().map(|&value| convert(half::bf16::from_le_bytes(value).into())))
            }
            (b'f', 4) | (b'c', 8) => decode_as!(f32),
            (b'f' | b'c', _) => decode_as!(f64),
            (b'i', 1) => decode_as!(i8),
            (b'i', 2) => decode_as!(i16),
            (b'i', 4) => decode_as!(i32),
            (b'i', _) => decode_as!(i64),
            (_, 1) => decode_as!(u8),
            (_, 2) => decode_as!(u16),
            (_, 4) => decode_as!(u32),
            _ => decode_as!(u64),
        }
    }

    /// The machine epsilon of the type, or that of `f64` for an integer type.
    pub(crate) fn epsilon(self) -> f64 {
        match (self.type_code, self.byte_count) {
            (b'f', 2) => half::f16::EPSILON.to_f64(),
            (b'f', 4) | (b'c', 8) => f32::EPSILON.into(),
            _ => f64::EPSILON,
        }
    }
}
