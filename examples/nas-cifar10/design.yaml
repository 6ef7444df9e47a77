# NAS-Bench-201's skeleton with one cell in each stage, for CIFAR-10.
model: model.onnx
network:
  layers:
    - {conv: 16}
    - {cells: 1}
    - {residual: 32, stride: 2}
    - {cells: 1}
    - {residual: 64, stride: 2}
    - {cells: 1}
    - {pool: global}
    - {dense: 10}
  cell: "|nor_conv_3x3~0|+|nor_conv_1x1~0|none~1|+|nor_conv_1x1~0|nor_conv_1x1~1|nor_conv_1x1~2|"
budgets:
  max_programs: 900
data:
  test: sample.npz
  scale: 0.00392156862745098 # 1/255: the images are stored as bytes
  mean: [0.491, 0.482, 0.447]
  std: [0.247, 0.243, 0.262]
search: {epochs: 6, samples: 16000}
train: {epochs: 20, rate: 0.01, decay: 0.1, jitter: 3, mirror: true, smoothing: 0.1, validation: 0.05}
