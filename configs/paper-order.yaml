# The paper's seven steps and its objective on the compact networks, with no auxiliary losses.
# It has the ablations' budget. Unlike the paper's, this UNet is randomly initialized, so it is never frozen.
model:
  steps: [4, 1]
  sun: {light_code: false}
albedo:
  prior: {kind: train, steps: 600, parts: [sun, unet], condition: none, learning_rate: 1.0e-3, losses: {reconstruction: 1}}
  teacher: {kind: label, by: teacher}
  bootstrap: &relight
    kind: train
    steps: 500
    parts: [sun, unet, controlnet]
    restart_controlnet: true
    learning_rate: 1.0e-3
    decay: 0.5
    average: 50
    losses: {reconstruction: 1, cycle: 1}
  variants: {kind: variants, sources: 300, night: 3, day: 2}
  distil: {kind: train, steps: 1200, parts: [estimator], frames: daylight, learning_rate: 1.0e-3, decay: 0.5, losses: {albedo: 1}}
  relabel: {kind: label, by: estimator}
relight:
  relight: {<<: *relight, steps: 800, restart_controlnet: false}
