//! Reads the tensors of a file that `torch.save` wrote.
//!
//! The pickle is parsed as data. Nothing that it names is imported or called: a call is only recorded with its
//! arguments, and the calls that describe tensors are recognised afterwards.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::array::{DecodedArray, MAX_FILE_BYTES, NamedArray, take_bytes};
use crate::base::error::{Error, Result, bail, ensure};
use crate::import::array::{ArrayElementType, MAX_VALUES};
use crate::ir::count_elements;

const MAX_OBJECTS: usize = 1 << 22;
const MAX_DEPTH: usize = 64;

/// Reads the format of PyTorch 1.6 and later: a zip archive of the pickle and one file for each storage.
pub(crate) fn read_archive(path: &Path) -> Result<Vec<NamedArray>> {
    let mut zip = zip::ZipArchive::new(File::open(path)?).map_err(Error::new)?;
    let root_directory = zip.file_names().flatten().find_map(|name| name.strip_suffix("data.pkl").map(str::to_owned));
    let Some(root_directory) = root_directory else {
        bail!("the archive holds neither NumPy arrays nor a PyTorch checkpoint")
    };
    let mut read_entry = |name: &str| {
        let mut bytes = Vec::new();
        zip.by_name(&format!("{root_directory}{name}"))
            .map_err(Error::new)?
            .take(MAX_FILE_BYTES)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    ensure!(!read_entry("byteorder").is_ok_and(|order| order == b"big"), "big-endian checkpoints are not read");
    Pickle::parse(&mut &read_entry("data.pkl")?[..])?.collect_tensors(|key| read_entry(&format!("data/{key}")))
}

/// Reads the format before PyTorch 1.6: three preamble pickles, the saved object, the storage keys, and each
/// storage preceded by its element count.
pub(crate) fn read_legacy(mut bytes: &[u8]) -> Result<Vec<NamedArray>> {
    let has_magic_number = bytes.windows(4).take(20).any(|window| window == b"\x6c\xfc\x9c\x46");
    ensure!(
        has_magic_number,
        "the file is a plain pickle, which is never loaded: save it with torch.save or numpy.savez"
    );
    let mut parse_next = || Pickle::parse(&mut bytes);
    let (_, _, _, object, keys) = (parse_next()?, parse_next()?, parse_next()?, parse_next()?, parse_next()?);
    let element_types: HashMap<&str, ArrayElementType> =
        (0..object.objects.len()).filter_map(|id| object.parse_storage_id(id)).collect();
    let mut storages = HashMap::new();
    for key in keys.get_items(keys.root).iter().map(|&key| keys.get_text(key)) {
        let Some(element) = element_types.get(key) else { bail!("the storage `{key}` has an unsupported type") };
        let element_count = decode_little_endian(take_bytes(&mut bytes, 8)?);
        storages.insert(key, take_bytes(&mut bytes, element_count.saturating_mul(element.byte_count()))?);
    }
    object.collect_tensors(|key| {
        storages.get(key).map(|bytes| bytes.to_vec()).ok_or_else(|| Error::new("a storage is missing"))
    })
}

/// A parsed pickle. Objects refer to each other by their index in `objects`.
#[derive(Default)]
struct Pickle {
    objects: Vec<PickleObject>,
    root: usize,
}

/// Any unpickled value. The fields that do not apply to its type keep their defaults.
#[derive(Default)]
struct PickleObject {
    /// A string's text, a global's unqualified name, or the name of the global that was called.
    text: String,
    number: usize,
    /// A sequence's items, or a call's arguments.
    items: Vec<usize>,
    /// Alternating keys and values.
    entries: Vec<usize>,
}

impl Pickle {
    /// Parses one pickle from the front of `bytes`. The opcodes are those of Python's `pickletools`, protocols 2 to 5.
    fn parse(bytes: &mut &[u8]) -> Result<Self> {
        let (mut pickle, mut stack, mut marks, mut memo) =
            (Self::default(), Vec::<usize>::new(), Vec::new(), HashMap::new());
        let (make_corruption_error, mut copied_item_count) = (|| Error::new("the pickle is damaged"), 0);
        loop {
            ensure!(
                pickle.objects.len() + stack.len() + copied_item_count < MAX_OBJECTS,
                "the pickle exceeds the limit of {MAX_OBJECTS} objects"
            );
            let opcode = take_bytes(bytes, 1)?[0];
            let argument_width = match opcode {
                0x80 | b'K' | b'q' | b'h' | b'U' | b'C' | 0x8a | 0x8c => 1,
                b'M' => 2,
                b'J' | b'r' | b'j' | b'X' | b'T' | b'B' | 0x8b => 4,
                b'G' | 0x8d | 0x8e | 0x95 | 0x96 => 8,
                _ => 0,
            };
            let number = decode_little_endian(take_bytes(bytes, argument_width)?);
            let operand_count = match opcode {
                b't' | b'e' | b'u' | b'1' | 0x90 | 0x91 => {
                    marks.pop().and_then(|mark| stack.len().checked_sub(mark)).ok_or_else(make_corruption_error)?
                }
                b'a' | b'b' | b'.' | b'0' | 0x85 => 1,
                b's' | b'R' | 0x81 | 0x86 | 0x93 => 2,
                0x87 | 0x92 => 3,
                _ => 0,
            };
            let operands = stack.split_off(stack.len().checked_sub(operand_count).ok_or_else(make_corruption_error)?);
            let (top, mut object) = (stack.last().copied().ok_or_else(make_corruption_error), PickleObject::default());
            match opcode {
                b'.' => return Ok(Self { root: operands[0], ..pickle }),
                0x80 | 0x95 | 0x98 | b'Q' | b'0' | b'1' => {}
                b'(' => marks.push(stack.len()),
                b'q' | b'r' | 0x94 => _ = memo.insert(if opcode == 0x94 { memo.len() } else { number }, top?),
                b'h' | b'j' => stack.push(*memo.get(&number).ok_or_else(make_corruption_error)?),
                b'a' | b'e' | 0x90 => pickle.objects[top?].items.extend(operands),
                b's' | b'u' => pickle.objects[top?].entries.extend(operands),
                // An object's state is stored under a key whose text is empty.
                b'b' => pickle.objects[top?].entries.extend([usize::MAX, operands[0]]),
                _ => {
                    match opcode {
                        b'N' | b')' | b']' | b'}' | b'G' | 0x89 | 0x8f => {}
                        0x88 => object.number = 1,
                        b'K' | b'M' | b'J' => (object.number, object.text) = (number, number.to_string()),
                        0x8a | 0x8b => object.number = decode_little_endian(take_bytes(bytes, number)?),
                        b'X' | b'T' | b'U' | b'B' | b'C' | 0x8c..=0x8e | 0x96 => {
                            let text = take_bytes(bytes, number)?;
                            object.text = String::from_utf8_lossy(&text[..text.len().min(200)]).into_owned();
                        }
                        b'c' => {
                            for _module_then_name in 0..2 {
                                let line = take_bytes(
                                    bytes,
                                    bytes.iter().position(|&byte| byte == b'\n').ok_or_else(make_corruption_error)? + 1,
                                )?;
                                object.text = format!("{:.200}", String::from_utf8_lossy(line).trim());
                            }
                        }
                        0x93 => object.text = pickle.get_text(operands[1]).to_owned(),
                        b't' | 0x85..=0x87 | 0x91 => object.items = operands,
                        b'R' | 0x81 | 0x92 => {
                            // A tensor with attributes, or of a subclass, wraps the call that rebuilds a plain one.
                            let (function, arguments) =
                                match (pickle.get_text(operands[0]), pickle.get_items(operands[1])) {
                                    ("_rebuild_from_type_v2", &[function, _, arguments, _]) => (function, arguments),
                                    _ => (operands[0], operands[1]),
                                };
                            (object.text, object.items) =
                                (pickle.get_text(function).to_owned(), pickle.get_items(arguments).to_vec());
                            copied_item_count += object.items.len();
                        }
                        _ => bail!("the pickle has the opcode {opcode:#04x}, which a state dict does not need"),
                    }
                    stack.push(pickle.objects.len());
                    pickle.objects.push(object);
                }
            }
        }
    }

    /// Returns all tensors except an optimizer's, named as `state_dict` names them, whether a state dict or a module
    /// was saved. `read_storage` returns the bytes of the storage with a given key.
    fn collect_tensors(&self, mut read_storage: impl FnMut(&str) -> Result<Vec<u8>>) -> Result<Vec<NamedArray>> {
        let (mut named_arrays, mut visited, mut value_count) = (Vec::new(), vec![false; self.objects.len()], 0);
        let mut pending = vec![(self.root, String::new(), 0)];
        while let Some((id, name, depth)) = pending.pop() {
            let PickleObject { text, items, entries, .. } = &self.objects[id];
            if text.starts_with("_rebuild_tensor") {
                let array = self.decode_tensor(text, items, &mut read_storage);
                value_count += array.as_ref().map_or(0, |array| array.values.len());
                ensure!(value_count <= MAX_VALUES, "the tensors exceed the limit of {MAX_VALUES} values");
                named_arrays.push((name, array));
            } else if text.starts_with("_rebuild_parameter") && depth < MAX_DEPTH {
                pending.extend(items.first().map(|&tensor| (tensor, name, depth + 1)));
            } else if !std::mem::replace(&mut visited[id], true) && depth < MAX_DEPTH && !self.is_optimizer(id) {
                let keyed_entries =
                    entries.as_chunks().0.iter().map(|&[key, value]| (self.get_text(key).to_owned(), value));
                for (key, value) in
                    items.iter().enumerate().map(|(index, &item)| (index.to_string(), item)).chain(keyed_entries)
                {
                    let is_unnamed = ["", "_modules", "_parameters", "_buffers"].contains(&key.as_str());
                    let name = if is_unnamed {
                        name.clone()
                    } else if name.is_empty() {
                        key
                    } else {
                        format!("{name}.{key}")
                    };
                    pending.push((value, name, depth + 1));
                }
            }
        }
        Ok(named_arrays)
    }

    /// Returns whether object `id` is an optimizer's state, which has these two entries regardless of its own key.
    fn is_optimizer(&self, id: usize) -> bool {
        ["state", "param_groups"].iter().all(|key| self.find_entry(id, key).is_some())
    }

    /// Returns the value that the mapping `id` has for `key`.
    fn find_entry(&self, id: usize, key: &str) -> Option<&PickleObject> {
        let [_, value] =
            self.objects[id].entries.as_chunks().0.iter().find(|[key_id, _]| self.get_text(*key_id) == key)?;
        self.objects.get(*value)
    }

    /// Decodes a tensor from the arguments of `torch._utils._rebuild_tensor*`: storage, offset, shape, strides,
    /// `requires_grad`, hooks, the dtype in version 3, and optional metadata.
    fn decode_tensor(
        &self,
        function: &str,
        arguments: &[usize],
        read_storage: &mut impl FnMut(&str) -> Result<Vec<u8>>,
    ) -> Result<DecodedArray> {
        let &[storage_id, offset, shape, strides, ..] = arguments else { bail!("the tensor is damaged") };
        let Some((key, mut element)) = self.parse_storage_id(storage_id) else {
            bail!("the tensor has an unsupported type")
        };
        let mut optional_arguments = arguments.iter().copied().skip(6);
        if function == "_rebuild_tensor_v3" {
            element = match optional_arguments.next().map_or("", |id| self.get_text(id)) {
                "uint16" => ArrayElementType::new(b'u', 2, false)?,
                "uint32" => ArrayElementType::new(b'u', 4, false)?,
                "uint64" => ArrayElementType::new(b'u', 8, false)?,
                dtype => bail!("the tensor's type `{dtype}` is not supported"),
            };
        }
        let metadata = optional_arguments.next();
        let has_flag = |key| metadata.and_then(|id| self.find_entry(id, key)).is_some_and(|flag| flag.number != 0);
        let [shape, strides] = [shape, strides]
            .map(|id| self.get_items(id).iter().map(|&item_id| self.objects[item_id].number).collect::<Vec<_>>());
        ensure!(
            count_elements(&shape) <= MAX_VALUES && shape.len() <= 64,
            "the tensor exceeds the limit of {MAX_VALUES} values"
        );
        let (bytes, mut gathered_bytes) = (read_storage(key)?, Vec::new());
        for mut index in 0..count_elements(&shape) {
            let mut storage_index = self.objects[offset].number;
            for (size, stride) in shape.iter().zip(&strides).rev() {
                (storage_index, index) =
                    (storage_index.saturating_add(stride.saturating_mul(index % size)), index / size);
            }
            let Some(value) = bytes.chunks_exact(element.byte_count()).nth(storage_index) else {
                bail!("the tensor reaches past its storage")
            };
            gathered_bytes.extend_from_slice(value);
        }
        // A conjugate or negative view shares the storage of its base, and has only a flag for the sign.
        let mut array = DecodedArray::decode(shape, element, &gathered_bytes)?;
        if has_flag("conj") && element.is_complex() {
            array.values.iter_mut().skip(1).step_by(2).for_each(|imaginary| *imaginary = -*imaginary);
        }
        if has_flag("neg") {
            array.values.iter_mut().for_each(|value| *value = -*value);
        }
        Ok(array)
    }

    /// Returns the key and element type of a storage, from its persistent id: `("storage", type, key, ...)`.
    fn parse_storage_id(&self, id: usize) -> Option<(&str, ArrayElementType)> {
        let &[_, kind, key, ..] = self.get_items(id) else { return None };
        let (kind, byte_count) = match self.get_text(kind).strip_suffix("Storage")? {
            "Double" => (b'f', 8),
            "Float" => (b'f', 4),
            "Half" => (b'f', 2),
            "BFloat16" => (b'B', 2),
            "ComplexDouble" => (b'c', 16),
            "ComplexFloat" => (b'c', 8),
            "Long" => (b'i', 8),
            "Int" => (b'i', 4),
            "Short" => (b'i', 2),
            "Char" => (b'i', 1),
            "Byte" | "Bool" | "Untyped" => (b'u', 1),
            _ => return None,
        };
        Some((self.get_text(key), ArrayElementType::new(kind, byte_count, false).ok()?))
    }

    /// Returns the text of object `id`, or an empty string if there is no such object.
    fn get_text(&self, id: usize) -> &str {
        self.objects.get(id).map_or("", |object| &object.text)
    }

    fn get_items(&self, id: usize) -> &[usize] {
        &self.objects[id].items
    }
}

/// Decodes up to the first 8 of `bytes` as an unsigned little-endian integer.
fn decode_little_endian(bytes: &[u8]) -> usize {
    bytes.iter().take(8).rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}
