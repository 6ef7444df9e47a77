//! Parses GDSII records. Each has a 16-bit length, a record type, a data type, and then big-endian data.

use gds21::GdsFloat64;

use crate::base::error::{Error, Result};
use crate::geometry::Point;

/// The record type code, which is the third byte of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RecordType(u8);

/// One GDSII record. `data` excludes the four header bytes.
pub(crate) struct Record<'a> {
    pub(crate) kind: RecordType,
    pub(crate) data: &'a [u8],
    /// The byte offset of the record in the file.
    pub(crate) offset: usize,
}

/// A cursor over the records of a GDSII file.
pub(crate) struct RecordReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

/// Defines a constant for each record type, and the method that formats a type's name.
macro_rules! define_record_types {
    ($($name:ident = $code:literal),+ $(,)?) => {
        impl RecordType {
            $(pub(crate) const $name: Self = Self($code);)+

            fn format_name(self) -> String {
                match self.0 {
                    $($code => stringify!($name).to_owned(),)+
                    code => format!("type {code:#04x}"),
                }
            }
        }
    };
}

define_record_types! {
    UNITS = 0x03, ENDLIB = 0x04, BGNSTR = 0x05, STRNAME = 0x06, ENDSTR = 0x07, BOUNDARY = 0x08, PATH = 0x09,
    SREF = 0x0a, AREF = 0x0b, TEXT = 0x0c, LAYER = 0x0d, DATATYPE = 0x0e, WIDTH = 0x0f, XY = 0x10, ENDEL = 0x11,
    SNAME = 0x12, COLROW = 0x13, NODE = 0x15, TEXTTYPE = 0x16, PRESENTATION = 0x17, STRING = 0x19, STRANS = 0x1a,
    MAG = 0x1b, ANGLE = 0x1c, PATHTYPE = 0x21, ELFLAGS = 0x26, NODETYPE = 0x2a, PROPATTR = 0x2b, PROPVALUE = 0x2c,
    BOX = 0x2d, BOXTYPE = 0x2e, PLEX = 0x2f, BGNEXTN = 0x30, ENDEXTN = 0x31, STRCLASS = 0x34,
}

impl RecordType {
    /// Returns whether the record is library metadata that does not affect the layout, such as the version, dates,
    /// name, fonts or tape numbers.
    pub(crate) fn is_library_metadata(self) -> bool {
        matches!(self.0, 0x00..=0x02 | 0x1f | 0x20 | 0x22 | 0x23 | 0x2b | 0x2c | 0x32 | 0x33 | 0x36..=0x3b)
    }
}

impl<'a> RecordReader<'a> {
    /// Returns a reader at the start of `bytes`, or an error if they do not start with a HEADER record.
    pub(crate) fn new(bytes: &'a [u8]) -> Result<Self> {
        let make_error = |cause: &str, hint: &str| Err(Error::new(cause).hint(hint));
        match bytes {
            [0, 6, 0, 2, ..] => Ok(Self { bytes, position: 0 }),
            [] => Err(Error::new("the file is empty")),
            [0x1f, 0x8b, ..] => make_error("the file is compressed", "unpack it with gunzip"),
            [b'%', b'S', b'E', b'M', b'I', ..] => make_error("the file is OASIS", "save it as GDSII"),
            _ => Err(Error::new("the file is not GDSII: it does not start with a HEADER record")),
        }
    }

    /// Returns the byte offset of the next record.
    pub(crate) fn position(&self) -> usize {
        self.position
    }

    /// Returns the next record, or an error if it is truncated or has an invalid length.
    pub(crate) fn read_record(&mut self) -> Result<Record<'a>> {
        let offset = self.position;
        let make_truncation_error = || Error::new(format!("the file is truncated at byte {}", self.bytes.len()));
        let &[length_high, length_low, kind, _] =
            self.bytes[offset..].first_chunk().ok_or_else(make_truncation_error)?;
        let length = usize::from(u16::from_be_bytes([length_high, length_low]));
        if length < 4 || length % 2 == 1 {
            return Err(Error::new(format!("the record at byte {offset} cannot be {length} bytes long")));
        }
        let data = self.bytes.get(offset + 4..offset + length).ok_or_else(make_truncation_error)?;
        self.position += length;
        Ok(Record { kind: RecordType(kind), data, offset })
    }
}

impl Record<'_> {
    /// Parses the data as exactly `N` 16-bit integers.
    pub(crate) fn parse_i16_array<const N: usize>(&self) -> Result<[i16; N]> {
        Ok(self.split_items()?.map(i16::from_be_bytes))
    }

    /// Parses the data as one 32-bit integer.
    pub(crate) fn parse_i32(&self) -> Result<i64> {
        let [bytes] = self.split_items()?;
        Ok(i32::from_be_bytes(bytes).into())
    }

    /// Parses the data as exactly `N` 8-byte GDSII reals.
    pub(crate) fn parse_reals<const N: usize>(&self) -> Result<[f64; N]> {
        Ok(self.split_items()?.map(|bytes| GdsFloat64::decode(u64::from_be_bytes(bytes))))
    }

    /// Parses the data as pairs of 32-bit x and y coordinates.
    pub(crate) fn parse_points(&self) -> Result<impl Iterator<Item = Point>> {
        let (pairs, []) = self.data.as_chunks::<8>() else { return Err(self.make_size_error()) };
        Ok(pairs.iter().map(|&pair| {
            let packed_xy = i64::from_be_bytes(pair);
            Point::new(packed_xy >> 32, (packed_xy as i32).into())
        }))
    }

    /// Parses the data as a string, without its NUL padding.
    pub(crate) fn parse_text(&self) -> String {
        String::from_utf8_lossy(self.data).trim_end_matches('\0').to_owned()
    }

    /// Returns the error for a record that is invalid at `location`, such as "outside any cell".
    pub(crate) fn make_unexpected_error(&self, location: &str) -> Error {
        self.make_error(format!("occurs {location}"))
    }

    /// Returns an error that names the record's type and offset, followed by `description`.
    pub(crate) fn make_error(&self, description: impl std::fmt::Display) -> Error {
        Error::new(format!("the {} record at byte {} {description}", self.kind.format_name(), self.offset))
    }

    /// Splits the data into exactly `N` items of `SIZE` bytes.
    fn split_items<const SIZE: usize, const N: usize>(&self) -> Result<[[u8; SIZE]; N]> {
        match self.data.as_chunks() {
            (items, []) => items.try_into().map_err(|_| self.make_size_error()),
            _ => Err(self.make_size_error()),
        }
    }

    fn make_size_error(&self) -> Error {
        self.make_error(format!("has an invalid data length of {} bytes", self.data.len()))
    }
}
