# CORNERSTONE's 220 nm SOI shuttle: C-band strip waveguides, with a heater and one routing metal.
# Files named below are in cspdk/si220 of the PyPI package cspdk 2.1.0, and "deck" is version 4.0 of
# SOI220P/drc_rules.lydrc in github.com/cornerstone-uos/cornerstone-pdk. An "assumed" figure has no source there:
# confirm it against the design guideline of your call, or with your packager.
name: cornerstone-soi220
wavelength: 1550 nm               # models/waveguides.py
die: 11.47 mm x 4.9 mm            # submission.py; the half die is 5.5 mm x 4.9 mm
outline:
  whole_die: true                 # submission.py
  sizes: [11.47 mm x 4.9 mm, 5.5 mm x 4.9 mm]       # submission.py
  top_cell: Cell0_Phasewright     # submission.py asks for Cell0_<your institution>
  margin: 50 µm                   # cells/die_with_pads.py
layers:                           # deck
  core: {gds: 3/0, width: 350 nm, space: 200 nm}
  etch: {gds: 6/0, width: 200 nm, space: 250 nm}
  heater: {gds: 39/0, width: 600 nm, space: 5 µm}
  metal: {gds: 41/0, width: 2 µm, space: 5 µm}
  outline: {gds: 99/0}
  text: {gds: 100/0, width: 250 nm, space: 250 nm}  # polygons here are etched
  others:
    - {name: dark_field, gds: 4/0, width: 200 nm, space: 350 nm}
    - {name: slab, gds: 5/0, width: 250 nm, space: 250 nm}
rules:
  grid: 1 nm                      # deck
  tolerance: 1 nm                 # deck
  max_vertices: 4000              # assumed
  max_name_length: 64             # assumed: admits the names in the foundry's own library
  only_listed_layers: true        # submission.py, which also allows layers for lasers, detectors and graphene
  forbid_text_only_layers: true   # submission.py reports such a layer as outside the outline
  max_path_mismatch: 2 µm         # assumed
  corners:                        # deck
    - {layer: core, width: 45, space: 45}
    - {layer: etch, width: 45, space: 45}
    - {layer: heater, width: 45, space: 45}
    - {layer: metal, width: 45, space: 45}
    - {layer: text, width: 45, space: 45}
    - {layer: dark_field, width: 45, space: 45}
    - {layer: slab, width: 45, space: 45}
  long_spaces:
    - {layer: etch, length: 20 µm, space: 350 nm}   # deck
  overhangs:
    - {layer: etch, over: core, by: 200 nm}         # deck
  separations:                    # deck: no overlap
    - {layers: [etch, heater], by: 0 µm}
    - {layers: [etch, metal], by: 0 µm}
waveguide:
  effective_index: 2.38           # models/waveguides.py
  group_index: 4.30               # the same
  cladding_index: 1.444           # assumed: silica at 1550 nm
  thermo_optic_coefficient: 1.8e-4  # assumed: that of silicon, per kelvin
  loss: 3 dB/cm                   # the same
  width: 450 nm                   # tech.py
  radius: 10 µm                   # tech.py
  min_radius: 5 µm                # tech.py
  pitch: 3 µm                     # assumed
  max_power: 100 mW               # assumed: the onset of two-photon and free-carrier absorption in a silicon strip
delay_line:                       # all assumed: the figures of siepic-ebeam, whose silicon is as thick
  width: 2 µm
  group_index: 3.738
  loss: 0.3 dB/cm
  taper: 50 µm
  pitch: 5 µm
  straight: 2 mm
coupler:
  gap: 270 nm                     # tech.py
  length: 14.5 µm                 # tech.py
  radius: 18 µm                   # assumed: an arc in place of the package's 10 µm Bézier bend
  bends: 3.8 µm                   # assumed: that of siepic-ebeam, by the root of the radius
  loss: 0.05 dB                   # assumed, from 0.012 dB a bend in models/foundry.py
crossing:
  loss: 0.15 dB                   # assumed; models/foundry.py gives 0.1195 dB for the foundry's own cell
terminator:
  length: 20 µm                   # assumed
  tip: 350 nm                     # the narrowest core
grating:
  pitch: 250 µm                   # cells/die_with_pads.py
  clearance: 1 mm                 # assumed: half a fibre array's thickness
  loss: 6 dB                      # models/gratings.py
  taper: 350 µm                   # cells/grating_couplers.py, as are the four below
  width: 10 µm
  period: 630 nm
  trench: 315 nm
  periods: 60
  max_power: 500 mW               # assumed: from the fibre; confirm it for the adhesive of your fibre array
heater:
  p_pi: 25 mW                     # assumed; active_models/ has 80 mW for a longer, wider heater
  resistance: 400 ohm             # assumed; that model has 120 ohm
  max_voltage: 5 V                # assumed: reaches 2.5π
  time_constant: 10 µs            # assumed
  length: 200 µm                  # cells/heaters.py
  width: 2 µm                     # the same
  contact: 10 µm                  # assumed
  spacing: 50 µm                  # assumed
  max_current: 20 mA              # assumed
wire:
  width: 16 µm                    # assumed
  sheet_resistance: 0.15 ohm      # assumed, for the 220 nm of aluminium in tech.py
  max_current: 17.6 mA            # assumed: 0.5 MA/cm² in that film
pad:
  size: 90 µm                     # cells/die_with_pads.py
  rim: 0 µm                       # there is no passivation
  pitch: 150 µm                   # assumed: for gold stud bumps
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
