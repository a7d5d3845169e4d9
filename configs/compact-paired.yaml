# The bundled model: paired training on a CPU, from a finished `settle` run or `--init compact-0.2.0`.
save_every: 100
critic_trunk: resnet18.a1_in1k
observer: vit_small_patch16_224.augreg_in21k_ft_in1k
data: {twilight: 0.03, resident_size: [384, 216]}
model:
  sun: {own_light: true}
  estimator: {scene_features: 4}
  decoder: blend
  objects: true
  keep_borders: true
  color_detail: true
albedo:
  start: &paired
    kind: paired
    steps: 320
    parts: [estimator, sun, unet, controlnet, decoder]
    pairs: 2
    learning_rate: 3.0e-4
    critic_learning_rate: 4.0e-4
    betas: [0.5, 0.99]
    average: 80
    noise: 0.02
    fractions: {cycle: 1, reconstruction: 1, superposition: 1, equivariance: 1}
    losses: &start_losses
      reconstruction: 3
      cycle: 3
      albedo: 5
      superposition: 2
      equivariance: 2.5
      perceptual: 0.15
      invariance: 5
      boxes: 2
      agreement: 2
      overshoot: 3
      light: 1
      colour: 0.4
      signals: 0.4
      sky: 2
      spots: 0.1
      blaze: 50
      smoothness: 4
      shadows: 1.5
      features: 1
      structure: 0.6
      layout: 8
      critic: 0.2
      observer: 0.3
      objects: 1.5
  balance:
    <<: *paired
    steps: 540
    learning_rate: 2.0e-4
    losses: &balance_losses
      {<<: *start_losses, features: 2.2, structure: 1.2, layout: 14, critic: 0.15, observer: 0.25, boxes: 3, equivariance: 4}
  refine: &refine
    <<: *paired
    steps: 250
    accumulate: 2
    regularized: [observer, layout]
    fractions: {cycle: 0.5, superposition: 1}
    losses: &refine_losses
      <<: *balance_losses
      cycle: 4
      superposition: 10
      equivariance: 5
      boxes: 1.5
      smoothness: 6
      shadows: 2.5
      paint: 1.5
      checkerboard: 15
      features: 1.8
      structure: 1
      layout: 20
  blend:
    <<: *refine
    steps: 192
    losses: &blend_losses
      <<: *refine_losses
      reconstruction: 5
      cycle: 3
      superposition: 14
      equivariance: 8
      signals: 0.2
      sky: 4
      spots: 0.3
      shadows: 2
      paint: 2.5
      features: 1.6
      layout: 60
      observer: 0.3
  twilight:
    <<: *refine
    steps: 130
    learning_rate: 2.7e-4
    losses: {<<: *blend_losses, superposition: 32, equivariance: 16, features: 2.4, structure: 1.3, observer: 0.2, critic: 0.12}
  realism:
    <<: *refine
    steps: 144
    learning_rate: 1.4e-4
    losses: &realism_losses
      {<<: *blend_losses, superposition: 28, equivariance: 11, features: 2, structure: 1.1, cycle: 2, layout: 100}
  anneal:
    <<: *refine
    steps: 54
    learning_rate: 6.0e-5
    decay: 1
    losses: &anneal_losses {<<: *realism_losses, equivariance: 13, features: 2.6, structure: 1.5, observer: 0.25, critic: 0.12}
  exact:
    <<: *refine
    steps: 270
    accumulate: 1
    regularized: []
    learning_rate: 1.5e-4
    decay: 0.4
    average: 60
    losses: &exact_losses
      {<<: *anneal_losses, superposition: 24, equivariance: 10, features: 2.2, structure: 1.3, layout: 16, light: 2, signals: 0.4, observer: 0.3}
  anchor: &anchor  # without this distillation, days gain invented skylines but no realism
    <<: *refine
    steps: 240
    regularized: []
    learning_rate: 1.8e-4
    average: 100
    distil_from: compact-0.2.0
    distil_sources: night
    losses: &anchor_losses
      {<<: *exact_losses, superposition: 26, equivariance: 12, features: 2.4, observer: 0.27, cycle: 1, distillation: 6}
  decay:
    <<: *anchor
    steps: 400
    decay: 0.75
    losses: {<<: *anchor_losses, distillation: 7, boxes: 3}
  polish: &polish
    <<: *anchor
    steps: 200
    learning_rate: 1.0e-4
    decay: 1
    losses: {<<: *anchor_losses, observer: 0.31, boxes: 3}
  relabel: {kind: label, by: estimator}
relight:
  relight: {<<: *polish, steps: 50, parts: [sun, unet, controlnet, decoder], learning_rate: 2.0e-5, decay: 1}
