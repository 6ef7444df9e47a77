# A PDNN for MNIST: weights are balanced pairs of attenuators, summed on photodiodes.
model: model.onnx
mesh: attenuator
tile: 8
network:
  layers:
    - {conv: 16, kernel: 5}
    - {pool: max}
    - {conv: 32}
    - {pool: max}
    - {dense: 64}
    - {dense: 10}
data:
  test: sample.npz
  scale: 0.00392156862745098 # 1/255: the images are stored as bytes
train: {epochs: 5, rate: 0.01, jitter: 1, validation: 0.05}
# Direct detection has no oscillator to lift the signal over the amplifier's noise.
system: {laser_power: 400 mW, symbol_rate: 2 GBd}
