# A small CNN for MNIST, trained as each tile's singular value decomposition.
model: model.onnx
network:
  layers:
    - {conv: 16, repeat: 2}
    - {pool: max}
    - {conv: 32, repeat: 2}
    - {pool: max}
    - {conv: 64}
    - {pool: max, kernel: 3}
    - {dense: 10}
data:
  test: sample.npz
  scale: 0.00392156862745098 # 1/255: the images are stored as bytes
train: {mode: usv, epochs: 12, rate: 0.01, decay: 0.1, jitter: 2, smoothing: 0.1, validation: 0.05}
