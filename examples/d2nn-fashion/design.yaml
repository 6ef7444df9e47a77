# Five printed plates of 200×200 pixels that classify Fashion-MNIST at 0.4 THz.
diffractive:
  masks: masks.npz
  wavelength: 0.75 mm
  pitch: 0.4 mm
  gaps: [30 mm, 30 mm, 30 mm, 30 mm, 30 mm, 30 mm]
  input: {size: 112, resize: nearest, encoding: half-phase}
  detectors: {classes: 10, size: 3, differential: true}
  absorbing: true
fab: polyjet-thz
data:
  test: sample.npz
  scale: 0.00392156862745098 # 1/255: the images are stored as bytes
train:
  grid: 200
  epochs: 24
  batch: 1500
  rate: 0.05
  sharpness: 50
  brightness: 0.03
  whitening: 0.1
  noise: 0.1
  validation: 0.05
