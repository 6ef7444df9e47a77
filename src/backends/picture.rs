//! PNG images, row-major from the top.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;

use png::{BitDepth, ColorType, Compression, Encoder, Transformations};

use crate::base::error::{Error, InFile, Result, ensure};
use crate::base::units::Length;
use crate::spec::grid::Grid;

/// Writes 8-bit `values` as grey levels or, given an RGB `palette`, as indices into it.
pub(crate) fn write_8_bit(writer: impl Write, grid: Grid, values: &[u8], palette: Option<&[u8]>) -> Result<()> {
    let mut encoder = create_encoder(writer, grid, BitDepth::Eight);
    if let Some(palette) = palette {
        encoder.set_color(ColorType::Indexed);
        encoder.set_palette(palette);
    }
    write_image_data(encoder, values)
}

/// Writes 16-bit grey levels, with `pitch` and `description` as metadata.
pub(crate) fn write_16_bit(
    writer: impl Write,
    grid: Grid,
    greys: &[u16],
    pitch: Length,
    description: &str,
) -> Result<()> {
    let (mut encoder, per_metre) = (create_encoder(writer, grid, BitDepth::Sixteen), (1.0 / pitch.si()).round() as u32);
    encoder.set_pixel_dims(Some(png::PixelDimensions { xppu: per_metre, yppu: per_metre, unit: png::Unit::Meter }));
    encoder.add_text_chunk("Description".to_owned(), description.to_owned()).map_err(Error::new)?;
    write_image_data(encoder, &greys.iter().flat_map(|grey| grey.to_be_bytes()).collect::<Vec<_>>())
}

/// Reads a greyscale image of the size `grid`, in any bit depth or colour type. White is 65,535.
pub(crate) fn read_grey(path: &Path, grid: Grid) -> Result<Vec<u16>> {
    let decode_image = || {
        let mut decoder = png::Decoder::new(BufReader::new(File::open(path)?));
        decoder.set_transformations(Transformations::EXPAND);
        let mut reader = decoder.read_info().map_err(Error::new)?;
        let actual_grid = Grid { rows: reader.info().height as usize, columns: reader.info().width as usize };
        ensure!(actual_grid == grid, "the image has {actual_grid} pixels, not {grid}");
        let mut bytes = vec![0; reader.output_buffer_size().unwrap_or_default()];
        let frame = reader.next_frame(&mut bytes).map_err(Error::new)?;
        let (channel_count, bytes_per_channel) =
            (frame.color_type.samples(), if frame.bit_depth == BitDepth::Sixteen { 2 } else { 1 });
        let iter_pixels = || bytes.chunks_exact(channel_count * bytes_per_channel);
        let is_grey = |pixel: &[u8]| {
            channel_count < 3 || pixel[..2 * bytes_per_channel] == pixel[bytes_per_channel..3 * bytes_per_channel]
        };
        ensure!(iter_pixels().all(is_grey), "the image is in colour, not grey");
        Ok(iter_pixels().map(|pixel| u16::from_be_bytes([pixel[0], pixel[bytes_per_channel - 1]])).collect())
    };
    decode_image().in_file(path)
}

fn create_encoder<'a, W: Write>(writer: W, grid: Grid, depth: BitDepth) -> Encoder<'a, W> {
    let mut encoder = Encoder::new(writer, grid.columns as u32, grid.rows as u32);
    encoder.set_depth(depth);
    encoder.set_compression(Compression::Fast);
    encoder
}

fn write_image_data(encoder: Encoder<'_, impl Write>, bytes: &[u8]) -> Result<()> {
    let mut writer = encoder.write_header().map_err(Error::new)?;
    writer.write_image_data(bytes).and_then(|()| writer.finish()).map_err(Error::new)
}
