//! Exports a core as a SAX netlist that uses SAX's built-in models. Lengths are in µm, and every heater is off.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::base::error::{Error, Result};
use crate::base::units::{Length, Loss, SPEED_OF_LIGHT};
use crate::layout::{ChipLayout, Direction, PortRole};
use crate::optics::{Core, CouplerPosition, DelayLine, Element, OpticalPaths, Primitive, Stage, mzi};
use crate::spec::ChipProcess;

#[derive(Default, Serialize)]
struct Netlist {
    instances: BTreeMap<String, Component>,
    /// Maps each output to the input that it feeds. Both are written `instance,port`.
    connections: BTreeMap<String, String>,
    ports: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "component", content = "settings", rename_all = "snake_case")]
enum Component {
    /// The phase is π times `voltage`.
    PhaseShifter {
        voltage: f64,
        length: f64,
    },
    CouplerIdeal {
        coupling: f64,
    },
    CrossingIdeal {},
    Attenuator {
        loss: f64,
    },
    Straight {
        length: f64,
        #[serde(rename = "loss_dB_cm")]
        loss: f64,
        neff: f64,
        ng: f64,
        wl0: f64,
    },
}

const UNPOWERED_HEATER: Component = Component::PhaseShifter { voltage: 0.0, length: 0.0 };

/// Builds a netlist by appending components in propagation order.
struct NetlistBuilder<'a> {
    optical_core: &'a Core,
    process: &'a ChipProcess,
    core_index: usize,
    netlist: Netlist,
    /// The unconnected output port of each mode, and then of the reference.
    open_ports: Vec<String>,
}

/// Returns the name and contents of the netlist files of each core in `chip.distinct_cores`.
pub(crate) fn encode_chip_netlists(chip: &ChipLayout, process: &ChipProcess) -> Result<Vec<(String, Vec<u8>)>> {
    let encode_core = |&core_index: &usize| {
        NetlistBuilder::new(&chip.core, process, core_index).build_netlist(chip).encode_files(core_index)
    };
    Ok(chip.distinct_cores.iter().map(encode_core).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Returns the netlist files of an attenuator core. Each output is a photodiode, named `<heater>_diode`.
pub(crate) fn encode_array_netlists(
    core: &Core,
    paths: &OpticalPaths,
    process: &ChipProcess,
) -> Result<Vec<(String, Vec<u8>)>> {
    let mut builder = NetlistBuilder::new(core, process, 0);
    for (mode, loss) in paths.compute_losses(process.waveguide.loss, process.coupler.loss).enumerate() {
        builder.add_grating(mode, &format!("c0_in_m{mode}"), Direction::In);
        let waveguide =
            builder.build_straight(Length::from_nm(paths.length_nm[0][mode]), loss, process.waveguide.group_index);
        builder.add_component(mode, format!("c0_m{mode}_path"), waveguide);
        let stage = &core.stages()[0];
        builder.add_splitter_tree(
            stage,
            &Vec::from_iter(stage.elements.iter().copied().filter(|element| element.mode == mode)),
        );
    }
    builder.netlist.encode_files(0)
}

impl Netlist {
    /// Returns one file for each of SAX's port naming strategies. A SAX model has the port names of one strategy only.
    fn encode_files(mut self, core_index: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let stem = if core_index == 0 { "netlist".to_owned() } else { format!("netlist_c{core_index}") };
        let inout = serde_json::to_vec_pretty(&self).map_err(Error::new)?;
        let connections = self.connections.iter().map(|(from, to)| (self.rename_port(from), self.rename_port(to)));
        let ports = self.ports.iter().map(|(name, port)| (name.clone(), self.rename_port(port)));
        (self.connections, self.ports) = (connections.collect(), ports.collect());
        let optical = serde_json::to_vec_pretty(&self).map_err(Error::new)?;
        Ok(vec![(format!("{stem}.json"), inout), (format!("{stem}.optical.json"), optical)])
    }

    /// Converts `instance,port` to SAX's `optical` naming, which numbers the inputs upward and then the outputs
    /// downward.
    fn rename_port(&self, reference: &str) -> String {
        let (instance, port) = reference.split_once(',').unwrap_or_default();
        let component = self.instances.get(instance);
        let has_four_ports = matches!(component, Some(Component::CouplerIdeal { .. } | Component::CrossingIdeal {}));
        let number = match port {
            "in0" => 1,
            "out0" if has_four_ports => 4,
            "out1" => 3,
            _ => 2,
        };
        format!("{instance},o{number}")
    }
}

impl<'a> NetlistBuilder<'a> {
    fn new(circuit: &'a Core, process: &'a ChipProcess, core_index: usize) -> Self {
        Self {
            optical_core: circuit,
            process,
            core_index,
            netlist: Netlist::default(),
            open_ports: vec![String::new(); circuit.mode_count() + 1],
        }
    }

    fn build_netlist(mut self, chip: &ChipLayout) -> Netlist {
        let Self { process, core_index, .. } = self;
        let reference_lane = chip.core.mode_count();
        self.add_gratings(chip, Direction::In);
        chip.lines.iter().filter(|line| line.core == core_index).for_each(|line| self.add_delay_line(line));
        let mut reference_loss = chip.reference_loss;
        let mut losses = chip.paths.compute_losses(process.waveguide.loss, process.coupler.loss);
        for (stage, lengths) in chip.core.stages().iter().zip(&chip.paths.length_nm) {
            stage.elements.iter().for_each(|&element| self.add_element(stage, element));
            let crossing_loss = if stage.has_crossings() { process.crossing.loss } else { Loss::default() };
            reference_loss = reference_loss + crossing_loss;
            for (mode, (&length, loss)) in lengths.iter().zip(losses.by_ref()).enumerate() {
                let waveguide =
                    self.build_straight(Length::from_nm(length), loss + crossing_loss, process.waveguide.group_index);
                self.add_component(mode, format!("{}_path", self.format_instance_prefix(stage, mode)), waveguide);
            }
        }
        let waveguide = self.build_straight(chip.paths.compute_length(), reference_loss, process.waveguide.group_index);
        self.add_component(reference_lane, format!("c{core_index}_ref_path"), waveguide);
        self.add_gratings(chip, Direction::Out);
        self.netlist
    }

    fn add_gratings(&mut self, chip: &ChipLayout, direction: Direction) {
        let core_index = self.core_index;
        for port in chip.ports.iter().filter(|port| port.core_index == Some(core_index) && port.direction == direction)
        {
            let lane = match port.role {
                PortRole::Mode(mode) | PortRole::DelayLine(mode) => mode,
                PortRole::Reference => chip.core.mode_count(),
                PortRole::Loopback | PortRole::Test => continue,
            };
            self.add_grating(lane, &port.name, direction);
        }
    }

    fn add_grating(&mut self, lane: usize, port: &str, direction: Direction) {
        let name = format!("{port}_grating");
        self.netlist.ports.insert(port.to_owned(), format!("{name},{direction}0"));
        self.add_component(lane, name, Component::Attenuator { loss: self.process.grating.loss.si() });
    }

    /// Adds a splitter tree that divides the power of a mode evenly among `elements`, which all lie on that mode.
    fn add_splitter_tree(&mut self, stage: &Stage, elements: &[Element]) {
        let mode = elements[0].mode;
        if let [element] = *elements {
            self.add_element(stage, element);
            let port_name = format!("{}_diode", self.format_heater_name(element.first_heater));
            self.netlist.ports.insert(port_name, std::mem::take(&mut self.open_ports[mode]));
            return;
        }
        let (through_elements, cross_elements) = elements.split_at(elements.len() / 2);
        let name = format!("{}_branch", self.format_heater_name(cross_elements[0].first_heater));
        self.add_coupler([Some(mode), None], name.clone(), cross_elements.len() as f64 / elements.len() as f64);
        self.add_splitter_tree(stage, through_elements);
        self.open_ports[mode] = format!("{name},out1");
        self.add_splitter_tree(stage, cross_elements);
    }

    /// Adds a delay line. Each segment occupies the lane of the next tap, and leaves it by the coupler's through port.
    fn add_delay_line(&mut self, line: &DelayLine) {
        let (model, loss) = (self.process.build_delay_model(), self.process.coupler.loss.si());
        for (mode, pair) in (line.first_mode..).zip(line.taps.windows(2)) {
            let (name, segment) =
                (format!("c{}_d_m{mode}", self.core_index), model.compute_segment(pair[1].length - pair[0].length));
            self.add_component(mode, format!("{name}_loss"), Component::Attenuator { loss });
            self.add_coupler([Some(mode), None], format!("{name}_tap"), pair[0].split);
            self.open_ports[mode + 1] = std::mem::replace(&mut self.open_ports[mode], format!("{name}_tap,out1"));
            let group_index = segment.delay.si() * SPEED_OF_LIGHT / segment.length.si();
            self.add_component(
                mode + 1,
                format!("{name}_spiral"),
                self.build_straight(segment.length, segment.loss, group_index),
            );
        }
        (0..line.taps.len())
            .for_each(|tap| self.add_component(line.first_mode + tap, line.format_trim_name(tap), UNPOWERED_HEATER));
    }

    /// Adds a component for each primitive of `element`.
    fn add_element(&mut self, stage: &Stage, element: Element) {
        let Element { cell, mode, first_heater } = element;
        for primitive in cell.primitives() {
            match *primitive {
                Primitive::PhaseShifter { heater } => {
                    self.add_component(mode, self.format_heater_name(first_heater + heater), UNPOWERED_HEATER);
                }
                Primitive::Coupler { heater, position } => {
                    let heater_name = self.format_heater_name(first_heater + heater);
                    let names = ["split", "join"].map(|suffix| format!("{heater_name}_{suffix}"));
                    // A terminated lower arm is not a lane, so it is connected directly between its two couplers.
                    if element.lower_mode().is_none() && position == CouplerPosition::Before {
                        self.netlist.connections.insert(format!("{},out1", names[0]), format!("{},in1", names[1]));
                    }
                    let (lanes, index) = ([Some(mode), element.lower_mode()], position as usize);
                    self.add_coupler(lanes, names[index].clone(), mzi::EVEN_SPLITS[index]);
                }
                Primitive::Crossing => {
                    let name = format!("{}_crossing", self.format_instance_prefix(stage, mode));
                    (0..2).for_each(|side| self.connect_lane(mode + side, &name, side));
                    self.netlist.instances.insert(name, Component::CrossingIdeal {});
                }
            }
        }
    }

    /// Returns the name on the chip of the core's heater `heater_index`.
    fn format_heater_name(&self, heater_index: usize) -> String {
        self.optical_core.heaters()[heater_index].format_name(self.core_index)
    }

    /// Appends a two-port `component` to `lane`.
    fn add_component(&mut self, lane: usize, name: String, component: Component) {
        self.connect_lane(lane, &name, 0);
        self.netlist.instances.insert(name, component);
    }

    /// Appends a coupler to `lanes`. An unconnected port absorbs, like a terminator.
    fn add_coupler(&mut self, lanes: [Option<usize>; 2], name: String, coupling: f64) {
        lanes.into_iter().flatten().enumerate().for_each(|(side, lane)| self.connect_lane(lane, &name, side));
        self.netlist.instances.insert(name, Component::CouplerIdeal { coupling });
    }

    /// Connects the open port of `lane` to input `side` of `instance`, whose output becomes the open port.
    fn connect_lane(&mut self, lane: usize, instance: &str, side: usize) {
        let end = std::mem::replace(&mut self.open_ports[lane], format!("{instance},out{side}"));
        if !end.is_empty() {
            self.netlist.connections.insert(end, format!("{instance},in{side}"));
        }
    }

    fn build_straight(&self, length: Length, loss: Loss, ng: f64) -> Component {
        let [length, wl0] = [length, self.process.wavelength].map(|value| value.nm() as f64 / 1e3);
        Component::Straight {
            length,
            loss: loss.si() * 1e4 / length,
            neff: self.process.waveguide.effective_index,
            ng,
            wl0,
        }
    }

    fn format_instance_prefix(&self, stage: &Stage, mode: usize) -> String {
        format!("c{}_{}{}_m{mode}", self.core_index, stage.section, stage.column)
    }
}
