//! Integration tests of the binary and the library, through their public interfaces.

mod architecture_names;
mod calibrate;
mod check;
mod compile;
mod conv;
mod cores;
mod data;
mod design_directory;
mod first_steps;
mod fuzz_gdsii;
mod fuzz_onnx;
mod hardware;
mod harness;
mod layout;
mod masks;
mod models;
mod monte_carlo;
mod networks;
mod noise;
mod ordinary_inputs;
mod outputs;
mod plates;
mod specs;
mod stored;
mod sweep;
mod train;
