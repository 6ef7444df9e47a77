## A Phasewright design. `phasewright inspect` on this file shows its cost, and `phasewright compile` builds it.
## Paths are relative to this file. A line with one # shows a default or an example: remove the # to use it.
## `phasewright schema design` describes every key, also to your editor.

name: {{ self.format_scalar(spec.name()) }}	the design is written to out/<name>
model: {{ self.format_scalar(model) }}
fab: {{ self.format_scalar(fab) }}	one of `phasewright processes`, or a process file

data:
  shape: {{ "{:?}"|format(shape) }}	of one sample
{%- if let Some(samples) = samples %}
  test:	used only to verify the design, never to tune it
    samples: {{ self.format_scalar(samples) }}
{%- if let Some(labels) = labels %}
    labels: {{ self.format_scalar(labels) }}
{%- endif %}
{%- else %}
  # test: test.npz	samples `x` and labels `y`, to compare the chip with the model
{%- endif %}
  # calibration: calibration.npz	other samples, which the compiler may tune to
  # scale: 1	a stored x reaches the model as (x * scale - mean) / std
  # mean: 0
  # std: 1

## The chip
# mesh: {{ spec.mesh }}	or reck, butterfly or attenuator
# tile: {{ tile }}	modes of a core
# mapping: {{ spec.mapping }}	cores are reprogrammed tile by tile; `unrolled` has a core per tile
# cores: 1	of a shared design
# die_size: 11.47x4.9	the die size in mm, overriding the process's
# delay: {{ spec.delay }}	a convolution's delays: auto, optical or electronic

## Converters and codes
# phase_bits: {{ spec.converters().phase_bits }}	of the heaters' DACs
# input_bits: {{ spec.converters().input_bits }}
# adc_bits: {{ spec.converters().adc_bits }}	an attenuator core takes two more
# rounding: {{ spec.rounding }}	`nearest` is quicker, and less accurate

## What the design must meet on the test samples, as fractions
# limits:
#   max_accuracy_drop: {{ self.default_limits()[0] }}
#   max_output_error: {{ self.default_limits()[1] }}

## The laser and electronics, which set speed, energy and noise
# system:
#   symbol_rate: {{ spec.system.symbol_rate }}
#   laser_power: {{ spec.system.laser_power }}	into each core
#   symbol_repeats: 100	in place of those that the compiler chooses from the link budget
#   batch: {{ spec.system.batch }}	samples that pass a program before the next is loaded
