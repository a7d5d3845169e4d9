# The bundled object network and detector, on a CPU. See docs/objects.md.
save_every: 500
objects:
  steps: 28000
  batch_size: 32
  learning_rate: 3.0e-4
  discriminator_width: 32
  discriminator_learning_rate: 1.0e-3
  betas: [0.0, 0.99]
  weight_decay: 0
  decay: 0.8
  average: 1500
detector:
  steps: 6000
  batch_size: 8
  learning_rate: 4.0e-3
  backbone_learning_rate: 1.5e-3
  decay: 0.7
