# The paper's seven steps at the paper's sizes, with no auxiliary losses. docs/paper-scale.md gives each choice's reason.
teacher: ???  # marigold:NAME, folder:PATH or linear-folder:PATH
precision: bf16
checkpointing: true
workers: 4
save_every: 2000
shown: 1
data: {darkest_day: 0, brightest_night: 1}
model:
  base: ???  # a Stable Diffusion 1.x or 2.x, by hub name or directory
  size: [912, 512]
  steps: [20, 1, 2, 4, 5, 10, 25, 50]
  sun: {light_code: false}
  denoiser: {control_widths: [16, 32, 96, 256], coordinates: false}
  estimator: {trunk: null, steps: 4}
  decoder_width: null
  margin: 0
  guided: false
albedo:
  prior: &step
    kind: train
    steps: 100000
    parts: [sun, unet]
    condition: none
    pairs: 1
    sources: either
    accumulate: 4
    flips: 0
    learning_rate: 1.0e-5
    betas: [0.9, 0.999]
    weight_decay: 0
    losses: {reconstruction: 1}
  teacher: {kind: label, by: teacher, frames: daylight}
  bootstrap: &controlled
    <<: *step
    steps: 100000
    parts: [controlnet]
    condition: labels
    restart_controlnet: true
    sources: day
    accumulate: 1
    losses: {reconstruction: 1, cycle: 1}
  variants: {kind: variants, sources: 6798, night: 3, day: 2}
  distil: {<<: *step, steps: 30000, parts: [estimator], frames: daylight, losses: {albedo: 1}}
  relabel: {kind: label, by: estimator}
relight:
  relight: {<<: *controlled, steps: 300000, sources: either}
