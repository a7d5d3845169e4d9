# CycleNet's form: `paper-order`, conditioned on the source image instead of the albedo.
# Its cycle is conditioned on the translation, which is what `reestimation` does here.
model:
  condition: photograph
  steps: [4, 1]
  sun: {light_code: false}
albedo:
  prior: {kind: train, steps: 600, parts: [sun, unet], condition: none, learning_rate: 1.0e-3, losses: {reconstruction: 1}}
  photographs: {kind: label, by: estimator}
relight:
  relight:
    kind: train
    steps: 1500
    parts: [sun, unet, controlnet]
    restart_controlnet: true
    learning_rate: 1.0e-3
    decay: 0.5
    average: 50
    losses: {reconstruction: 1, cycle: 1}
    additions: {reestimation: 1}
