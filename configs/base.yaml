# A larger model from random weights, for one GPU. No model has been trained with it, so its weights are estimates.
precision: bf16
compile: true
save_every: 1000
shown: 3
critic_trunk: resnet50.a1_in1k
observer: vit_base_patch16_224.augreg_in21k_ft_in1k
critic_width: 192
data: {twilight: 0.03, resident_size: [384, 216]}
model:
  size: [384, 224]
  sun: {own_light: true}
  denoiser: {widths: [48, 96, 160, 224], heads: 4, control_widths: [48]}
  estimator: {widths: [48, 96, 128], scene_features: 4}
  decoder: blend
  margin: 0
  objects: true
  keep_borders: true
  color_detail: true
albedo:
  start: &paired
    kind: paired
    steps: 20000
    parts: [trunk, estimator, sun, unet, controlnet, decoder]
    pairs: 8
    learning_rate: 4.0e-4
    critic_learning_rate: 6.0e-4
    betas: [0.5, 0.99]
    decay: 0.33
    average: 300
    noise: 0.015
    ramp_steps: 500
    losses: &losses
      reconstruction: 5
      cycle: 3
      albedo: 5
      superposition: 10
      equivariance: 6
      perceptual: 0.15
      invariance: 5
      boxes: 1
      agreement: 2
      overshoot: 3
      light: 1
      colour: 0.4
      signals: 0.4
      sky: 2
      spots: 0.1
      blaze: 15
      smoothness: 4
      shadows: 1.5
      paint: 1
      checkerboard: 15
      features: 1.2
      structure: 0.6
      layout: 14
      critic: 0.25
      observer: 0.25
      objects: 1.5
  relabel: {kind: label, by: estimator}
relight:
  relight: {<<: *paired, steps: 500, parts: [sun, unet, controlnet, decoder], learning_rate: 2.0e-5, ramp_steps: 0, decay: 1}
