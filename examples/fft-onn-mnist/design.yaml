# An FFT-ONN for MNIST: every layer is block-circulant, and runs on a butterfly core.
model: model.onnx
mesh: butterfly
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
