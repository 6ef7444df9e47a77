# SiEPIC EBeam: fully etched 220 nm silicon, with a heater and one routing metal.
# Files named below are in the PyPI package siepic-ebeam-pdk 0.4.53: "deck" is drc/SiEPIC_EBeam_DRC.lydrc, and
# "data" is pymacros/opics_ebeam/data. An "assumed" figure has no source: confirm it with your foundry or packager.
name: siepic-ebeam
wavelength: 1550 nm               # DFT.xml
die: 26 mm x 33 mm                # assumed: the process fixes none, so a stepper's field
outline:
  whole_die: false
  margin: 50 µm                   # assumed
layers:
  core: {gds: 1/0, width: 60 nm, space: 70 nm}      # deck
  heater: {gds: 11/0, width: 3 µm, space: 3 µm}     # deck
  metal: {gds: 12/0, width: 5 µm, space: 8 µm}      # deck
  opening: {gds: 13/0, width: 10 µm, space: 10 µm}  # deck
  outline: {gds: 99/0}                              # deck
  text: {gds: 10/0}                                 # EBeam.lyp
  others:
    - {name: nitride, gds: 4/0, width: 120 nm, space: 120 nm}  # deck
    - {name: trench, gds: 201/0}                               # deck
    - {name: DevRec, gds: 68/0}                                # EBeam.lyp, as are the rest
    - {name: PinRec, gds: 1/10}
    - {name: PinRecM, gds: 1/11}
    - {name: FbrTgt, gds: 81/0}
    - {name: BlackBox, gds: 998/0}
rules:
  grid: 1 nm                      # the database unit of the package's cells
  tolerance: 2 nm                 # deck
  max_vertices: 4000              # assumed
  max_name_length: 32             # assumed
  only_listed_layers: false       # the deck ignores other layers
  max_path_mismatch: 2 µm         # assumed
  corners:                        # deck
    - {layer: heater, width: 70, space: 90}
    - {layer: metal, width: 70, space: 90}
    - {layer: opening, width: 90, space: 90}
  overlaps:
    - {layers: [metal, heater], by: 3 µm}           # deck
  separations:
    - {layers: [trench, metal], by: 20 µm}          # deck
  enclosures:
    - {outer: metal, inner: opening, by: 2.5 µm}    # assumed, from cell ebeam_BondPad_75
waveguide:
  effective_index: 2.4455         # data/wg_integral_source, 500 × 220 nm
  group_index: 4.191              # the same
  cladding_index: 1.444           # assumed: silica at 1550 nm
  thermo_optic_coefficient: 1.8e-4  # assumed: that of silicon, per kelvin
  loss: 3 dB/cm                   # assumed; the package's circuit model defaults to 7
  width: 500 nm                   # WAVEGUIDES.xml
  min_radius: 5 µm                # WAVEGUIDES.xml
  radius: 10 µm                   # assumed
  pitch: 4 µm                     # assumed
  max_power: 100 mW               # assumed: the onset of two-photon and free-carrier absorption in a silicon strip
delay_line:                       # wide straights between narrow bends, as the compound waveguide in WAVEGUIDES.xml
  width: 2 µm                     # WAVEGUIDES.xml
  group_index: 3.738              # data/wg_integral_source, 2000 × 220 nm
  loss: 0.3 dB/cm                 # assumed; 0.28 dB/cm is reported for broadened spirals in 220 nm silicon
  taper: 50 µm                    # assumed; the package's tapers reach 3 µm in 20 and 40 µm
  pitch: 5 µm                     # assumed
  straight: 2 mm                  # assumed
coupler:
  gap: 200 nm                     # cell ebeam_dc_te1550
  radius: 5 µm                    # the same
  length: 17.5 µm                 # data/ebeam_dc_te1550: splits 51:49 at 1550 nm
  loss: 0.14 dB                   # the same
  bends: 2 µm                     # the same: 0.081 rad with no straight part, and 0.040 rad per µm
crossing:
  loss: 0.15 dB                   # assumed
terminator:
  length: 10 µm                   # cell ebeam_terminator_te1550
  tip: 70 nm                      # the same
grating:
  pitch: 127 µm                   # DFT.xml
  clearance: 1 mm                 # assumed: half a fibre array's thickness
  loss: 5 dB                      # assumed; data/gc_source gives 2.3 dB for cell ebeam_gc_te1550
  taper: 150 µm                   # assumed, as are the four below: tape out with the foundry's cell
  width: 10 µm
  period: 640 nm
  trench: 100 nm
  periods: 24
  max_power: 500 mW               # assumed: from the fibre; confirm it for the adhesive of your fibre array
heater:
  p_pi: 25 mW                     # assumed; Harris et al. (arXiv:1410.3616) measured 24.8 mW for doped silicon
  resistance: 400 ohm             # assumed
  max_voltage: 5 V                # assumed: reaches 2.5π
  time_constant: 10 µs            # assumed
  length: 100 µm                  # cell wg_heater
  width: 4 µm                     # the same
  contact: 8 µm                   # assumed
  spacing: 50 µm                  # assumed
  max_current: 20 mA              # assumed
wire:
  width: 10 µm                    # cell wg_heater
  sheet_resistance: 0.08 ohm      # assumed: about 0.4 µm of aluminium
  max_current: 20 mA              # assumed: 0.5 MA/cm² in that film
pad:
  size: 75 µm                     # cell ebeam_BondPad_75
  rim: 2.5 µm                     # the same
  pitch: 150 µm                   # assumed: for solder or gold stud bumps
  max_current: 100 mA             # assumed
crosstalk:                        # all assumed, for a substrate with no trenches or undercut
  share: 0.015
  at: 150 µm
  decay: 50 µm
package:
  bump: 0.05 ohm                  # assumed
  ground: 0.5 ohm                 # assumed: 2 mohm under the 256 return pads of a 16-mode core
variation:                        # standard deviations, all assumed
  coupler: 0.02                   # splits of 50% ± 2%
  loss: 0.02 dB
  offset: 10                      # uniform: a nanometre of path is 0.01 rad
  p_pi: 0.02
  resistance: 0.02
  dead: 0.0001
  port_phase: 0.05                # what locking to the reference leaves
  port_loss: 0.2 dB
