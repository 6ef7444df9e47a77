//! MATLAB's level 5 files (`-v6` and `-v7`): numeric and character arrays, alone or in cells and structs.

use std::io::{Cursor, Read};

use super::{ArrayElementType, ArrayStream, MAX_VALUES};
use crate::base::error::{Error, Result, bail, ensure};
use crate::ir::count_elements;

/// The limit on a file's size, and on the total size of its decompressed variables.
pub(crate) const MAX_BYTES: u64 = 1 << 31;
const MAX_DEPTH: usize = 16;

/// Data element types.
const MATRIX: usize = 14;
const COMPRESSED: usize = 15;
const UTF8: usize = 16;
/// Array classes.
const CELL: usize = 1;
const STRUCT: usize = 2;
const CHAR: usize = 4;
const FIRST_NUMERIC: usize = 6;
const LAST_NUMERIC: usize = 15;
const OPAQUE: usize = 17;

/// The value of a MAT file's variable.
pub(crate) enum MatValue {
    Numbers(MatArray),
    /// The rows of a character array, or a cell array of strings.
    Text(Vec<String>),
    /// A sparse matrix, an object or a function handle.
    Unsupported,
}

/// A column-major numeric array. The real and imaginary parts of a complex value are interleaved.
pub(crate) struct MatArray {
    pub(crate) shape: Vec<usize>,
    pub(crate) element: ArrayElementType,
    pub(crate) bytes: Vec<u8>,
}

/// Reads every variable with its name. The members of structs and cells get the suffixes `.field` and `.1`.
/// Each variable has its own `Result`, so an unreadable one is an error only if it is selected.
pub(crate) fn read_mat(mut bytes: &[u8]) -> Result<Vec<(String, Result<MatValue>)>> {
    let is_big_endian = match &take_bytes(&mut bytes, 128)?[124..] {
        b"\x00\x01IM" => false,
        b"\x01\x00MI" => true,
        version => {
            let is_hdf5 = matches!(version, b"\x00\x02IM" | b"\x02\x00MI");
            let cause =
                if is_hdf5 { "is of version 7.3 (HDF5), which is not read" } else { "is not of version 6 or 7" };
            return Err(Error::new(format!("the MAT file {cause}")).hint("save it with save(file, '-v7')"));
        }
    };
    let mut file = MatFileParser { is_big_endian, remaining_bytes: MAX_BYTES, variables: Vec::new() };
    while !bytes.is_empty() {
        file.read_variable(&mut bytes, "", 0)?;
    }
    Ok(file.variables)
}

impl From<MatArray> for ArrayStream {
    fn from(MatArray { shape, element, bytes }: MatArray) -> Self {
        Self { shape, element, is_fortran_order: true, source: Box::new(Cursor::new(bytes)) }
    }
}

/// The state of the parser of a MAT file.
struct MatFileParser {
    is_big_endian: bool,
    /// The number of bytes that may still be decompressed.
    remaining_bytes: u64,
    variables: Vec<(String, Result<MatValue>)>,
}

impl MatFileParser {
    /// Reads one variable from the front of `bytes` into `self.variables`.
    /// `member_name` names a value inside a cell or struct, which has no stored name.
    fn read_variable(&mut self, bytes: &mut &[u8], member_name: &str, depth: usize) -> Result<()> {
        ensure!(depth < MAX_DEPTH, "values are nested past the limit of {MAX_DEPTH} deep");
        let (data_type, mut body) = self.read_data_element(bytes)?;
        if data_type == COMPRESSED {
            let mut decompressed_bytes = Vec::new();
            let size =
                flate2::read::ZlibDecoder::new(body).take(self.remaining_bytes).read_to_end(&mut decompressed_bytes)?;
            self.remaining_bytes -= size as u64;
            ensure!(self.remaining_bytes > 0, "the decompressed variables exceed the limit of {MAX_BYTES} bytes");
            return self.read_variable(&mut &decompressed_bytes[..], member_name, depth + 1);
        }
        if data_type != MATRIX || body.is_empty() {
            return Ok(());
        }
        let flags = self.read_u32(&mut self.read_data_element(&mut body)?.1)?;
        let (class, is_complex) = (flags & 0xff, flags & 0x800 != 0);
        if class == OPAQUE {
            // An object, such as a categorical or a table, has its name where an array has its shape.
            let name = format!("{member_name}{}", String::from_utf8_lossy(self.read_data_element(&mut body)?.1));
            self.variables.push((name, Ok(MatValue::Unsupported)));
            return Ok(());
        }
        let shape: Vec<usize> = self
            .read_data_element(&mut body)?
            .1
            .chunks(4)
            .map(|mut size| self.read_u32(&mut size))
            .collect::<Result<_>>()?;
        let name = format!("{member_name}{}", String::from_utf8_lossy(self.read_data_element(&mut body)?.1));
        let value = match class {
            CELL | STRUCT => return self.read_members(body, name, class, &shape, depth),
            CHAR => self.read_text(body, &shape).map(MatValue::Text),
            FIRST_NUMERIC..=LAST_NUMERIC => self.read_numeric_array(body, shape, is_complex).map(MatValue::Numbers),
            _ => Ok(MatValue::Unsupported),
        };
        self.variables.push((name, value));
        Ok(())
    }

    /// Reads the members of a cell or struct as separate variables. A cell of strings becomes one list of strings.
    fn read_members(
        &mut self,
        mut body: &[u8],
        name: String,
        class: usize,
        shape: &[usize],
        depth: usize,
    ) -> Result<()> {
        let mut fields = Vec::new();
        if class == STRUCT {
            let name_length = self.read_u32(&mut self.read_data_element(&mut body)?.1)?.max(1);
            let names = self.read_data_element(&mut body)?.1.chunks(name_length);
            fields.extend(names.map(|field| format!(".{}", String::from_utf8_lossy(field).trim_end_matches('\0'))));
        }
        let (first_member, mut index) = (self.variables.len(), 0);
        while !body.is_empty() {
            let (field_count, is_scalar_struct) = (fields.len().max(1), class == STRUCT && shape == [1, 1]);
            let index_suffix = if is_scalar_struct { String::new() } else { format!(".{}", index / field_count + 1) };
            let field = fields.get(index % field_count).map_or("", String::as_str);
            self.read_variable(&mut body, &format!("{name}{index_suffix}{field}"), depth + 1)?;
            index += 1;
        }
        let strings = self.variables[first_member..].iter().map(|(_, value)| match value {
            Ok(MatValue::Text(rows)) if rows.len() <= 1 => Some(rows.concat()),
            _ => None,
        });
        if let Some(strings) =
            strings.collect::<Option<Vec<_>>>().filter(|strings| class == CELL && strings.len() == index)
        {
            self.variables.truncate(first_member);
            self.variables.push((name, Ok(MatValue::Text(strings))));
        }
        Ok(())
    }

    /// Reads the rows of a character array, without trailing spaces.
    fn read_text(&self, mut body: &[u8], shape: &[usize]) -> Result<Vec<String>> {
        if count_elements(shape) == 0 {
            return Ok(Vec::new());
        }
        let (data_type, bytes) = self.read_data_element(&mut body)?;
        let mut characters: Vec<char> = Vec::new();
        if data_type == UTF8 {
            characters.extend(String::from_utf8_lossy(bytes).chars());
        } else {
            let to_character = |code: f64| char::from_u32(code as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
            self.parse_element_type(data_type)?.decode_values(bytes, &mut characters, to_character);
        }
        let row_count = shape.first().map_or(1, |&count| count.min(characters.len()));
        let read_row = |row| String::from_iter(characters[row..].iter().step_by(row_count)).trim_end().to_owned();
        Ok((0..row_count).map(read_row).collect())
    }

    /// Reads the values of a numeric array.
    fn read_numeric_array(&self, mut body: &[u8], shape: Vec<usize>, is_complex: bool) -> Result<MatArray> {
        let value_count = count_elements(&shape);
        ensure!(value_count <= MAX_VALUES, "the array is past the limit of {MAX_VALUES} values");
        let mut read_part = || {
            let (data_type, bytes) = self.read_data_element(&mut body)?;
            let element = self.parse_element_type(data_type)?;
            ensure!(
                value_count * element.byte_count() == bytes.len(),
                "the array's data does not fill its shape {shape:?}"
            );
            Ok((element, bytes))
        };
        let (element, bytes) = read_part()?;
        if !is_complex {
            return Ok(MatArray { shape, element, bytes: bytes.to_vec() });
        }
        // The two parts may be stored in different types.
        let [real, imaginary] = [(element, bytes), read_part()?].map(|(element, bytes)| {
            let mut values = Vec::new();
            element.decode_values(bytes, &mut values, f64::to_le_bytes);
            values
        });
        let bytes = real.into_iter().zip(imaginary).flat_map(<[_; 2]>::from).flatten().collect();
        Ok(MatArray { shape, element: ArrayElementType::new(b'c', 16, false)?, bytes })
    }

    /// Converts a MAT data type code to an element type.
    fn parse_element_type(&self, data_type: usize) -> Result<ArrayElementType> {
        let (type_code, byte_count) = match data_type {
            1..=6 => (b"ui"[data_type % 2], 1 << ((data_type - 1) / 2)),
            7 => (b'f', 4),
            9 => (b'f', 8),
            12 | 13 => (b"iu"[data_type % 2], 8),
            // UTF-16 and UTF-32 code units.
            17 => (b'u', 2),
            18 => (b'u', 4),
            _ => bail!("the array's type {data_type} is not a number"),
        };
        ArrayElementType::new(type_code, byte_count, self.is_big_endian)
    }

    /// Reads a tagged data element, and returns its type and data.
    /// Data of up to four bytes is packed into the eight bytes of the tag.
    fn read_data_element<'a>(&self, bytes: &mut &'a [u8]) -> Result<(usize, &'a [u8])> {
        let tag = self.read_u32(bytes)?;
        if tag >> 16 != 0 {
            return Ok((tag & 0xffff, take_bytes(&mut take_bytes(bytes, 4)?, tag >> 16)?));
        }
        let size = self.read_u32(bytes)?;
        let data = take_bytes(bytes, size)?;
        if tag != COMPRESSED {
            take_bytes(bytes, (size.next_multiple_of(8) - size).min(bytes.len()))?;
        }
        Ok((tag, data))
    }

    /// Reads a 32-bit unsigned integer in the file's byte order.
    fn read_u32(&self, bytes: &mut &[u8]) -> Result<usize> {
        let word = take_bytes(bytes, 4)?.iter().fold(0u32, |word, &byte| word << 8 | u32::from(byte));
        Ok(if self.is_big_endian { word } else { word.swap_bytes() } as usize)
    }
}

/// Removes and returns the first `count` bytes of `bytes`.
fn take_bytes<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    bytes.split_off(..count).ok_or_else(|| Error::new("the file is truncated or damaged"))
}
