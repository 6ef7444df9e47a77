# The geometry of siepic-ebeam with no loss, crosstalk or variation: what remains of the error is the converters'.
name: ideal
extends: siepic-ebeam
waveguide: {loss: 0 dB/cm}
delay_line: {loss: 0 dB/cm}
coupler: {loss: 0 dB}
crossing: {loss: 0 dB}
grating: {loss: 0 dB}
wire: {sheet_resistance: 0 ohm}
crosstalk: {share: 0}
package: {bump: 0 ohm, ground: 0 ohm}
variation: {coupler: 0, loss: 0 dB, offset: 0, p_pi: 0, resistance: 0, dead: 0, port_phase: 0, port_loss: 0 dB}
