//! A compressed copy of the compiled layout, which is used to detect later edits to `chip.gds`.

use std::io::{Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::base::error::{InFile, Result};
use crate::geometry::gds::MAX_BYTES;

/// The name of the compressed copy in a design directory.
pub(crate) const FILE_NAME: &str = "as-compiled.gds.gz";

/// Returns the decompressed GDSII bytes of the copy in `directory`.
pub(crate) fn read_layout(directory: &Path) -> Result<Vec<u8>> {
    let (path, mut bytes) = (directory.join(FILE_NAME), Vec::new());
    let file = std::fs::File::open(&path).in_file(&path)?;
    GzDecoder::new(file).take(MAX_BYTES).read_to_end(&mut bytes).in_file(&path)?;
    Ok(bytes)
}

/// Compresses the GDSII bytes `layout` with gzip.
pub(crate) fn compress_layout(layout: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(layout)?;
    Ok(encoder.finish()?)
}
