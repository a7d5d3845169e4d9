# A model of about the compact size, distilled from a `base` run on one GPU. No model has been trained with it.
extends: base
model:
  size: [320, 176]
  denoiser: {widths: [32, 64, 96], heads: 2, control_widths: [32]}
albedo:
  start:
    distil_from: ???  # the directory of a `base` run
    steps: 8000
    inherit: [trunk, estimator, decoder]
    learning_rate: 6.0e-4
    ramp_steps: 600
    losses: {distillation: 5}
