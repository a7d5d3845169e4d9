# Checks an installation: both stages in under two minutes, with no download.
extends: compact
pretrained: false
save_every: 20
critic_width: 16
data: {most_frames: 200}
model:
  size: [64, 32]
  decoder_width: 8
  sun: {width: 16}
  denoiser: {widths: [16, 16], control_widths: [16], groups: 4}
  estimator: {trunk: test_resnet, widths: [16, 16, 16]}
albedo:
  warm-start: {steps: 60, learning_rate: 4.0e-3}
  distil: {steps: 40, learning_rate: 2.0e-3, average: 5}
  refine: false
  polish: false
relight:
  relight: {steps: 30, learning_rate: 1.0e-3, average: 5}
