# A small model that trains on a CPU. The estimator is distilled online, with a discriminator.
albedo:
  teacher: {kind: label, by: teacher}
  warm-start:
    kind: train
    steps: 500
    parts: [estimator, sun, unet, controlnet, decoder]
    learning_rate: 1.2e-3
    decay: 0.3
    noise: 0.025
    losses: {reconstruction: 2, albedo: 5}
    additions: {absolute: 1, detail: 2}
  distil: &adversarial
    kind: train
    steps: 3000
    parts: [estimator, sun, unet, controlnet, decoder]
    condition: estimator
    rebuilt: 0.25
    learning_rate: 5.0e-4
    betas: [0.5, 0.99]
    average: 300
    noise: 0.025
    losses: {reconstruction: 1, cycle: 1, albedo: 5}
    additions: &additions
      absolute: 1
      reestimation: 1
      invariance: 5
      detail: 2
      agreement: 2
      overshoot: 3
      structure: 1.2
      features: 0.9
      colour: 0.4
      light: 0.5
      critic: 0.25
  refine:
    <<: *adversarial
    steps: 4800
    decay: 0.8
    additions: {<<: *additions, sky: 4}
  polish:
    <<: *adversarial
    steps: 800
    learning_rate: 2.5e-4
    critic_learning_rate: 5.0e-4
    decay: 0.6
    average: 200
    additions: &polish_additions {<<: *additions, sky: 5, critic: 0.45, structure: 0.8}
  relabel: {kind: label, by: estimator}
relight:
  relight:
    <<: *adversarial
    steps: 100
    parts: [sun, unet, controlnet, decoder]
    condition: labels
    flips: 0  # a flipped label differs from the estimator's output for the flipped frame
    learning_rate: 2.0e-5
    critic_learning_rate: 2.0e-4
    decay: 0.8
    losses: {reconstruction: 1, cycle: 1}
    additions: {<<: *polish_additions, invariance: 0}
