# Fine-tunes a finished compact run (`--init RUN`) with a ViT discriminator and explicit illumination descriptors.
extends: compact
observer: vit_small_patch16_224.augreg_in21k_ft_in1k
data: {twilight: 0.2}
model:
  signals: true
  sun:
    own_light: true
    hasten: 3
    dial:  # by altitude: the normalized RGB of the sky, the skyline and the ground
      20: [0.89, 0.91, 0.94, 0.43, 0.46, 0.48, 0.24, 0.25, 0.25]
      9: [0.85, 0.85, 0.84, 0.36, 0.36, 0.34, 0.13, 0.11, 0.08]
      3: [0.90, 0.72, 0.50, 0.36, 0.24, 0.12, 0.03, -0.06, -0.16]
      -1: [0.42, 0.48, 0.66, -0.02, 0.04, 0.20, -0.10, -0.15, -0.18]
      -5: [-0.30, 0.15, 0.80, -0.52, -0.16, 0.38, -0.20, -0.24, -0.24]
      -10: [-0.35, -0.10, 0.30, -0.50, -0.34, -0.05, -0.19, -0.24, -0.26]
      -18: [-0.14, -0.18, -0.23, -0.39, -0.43, -0.45, -0.23, -0.30, -0.36]
albedo:
  warm-start: false
  distil: &vit_phase
    steps: 600
    learning_rate: 3.0e-4
    critic_learning_rate: 6.0e-4
    decay: 0
    average: 100
    additions: &additions
      {structure: 0.6, features: 0.6, light: 0.5, sky: 5, critic: 0.2, observer: 0.3, layout: 8, objects: 1, signals: 0.5}
  refine:
    <<: *vit_phase
    steps: 2200
    average: 200
    additions: &refine_additions {<<: *additions, structure: 0.8, features: 1.3, light: 1, objects: 1.5, signals: 0.4}
  polish:
    <<: *vit_phase
    steps: 3800
    decay: 0.9
    average: 400
    additions: &polish_additions
      {<<: *refine_additions, structure: 1, features: 1.8, layout: 10, observer: 0.25, signals: 0.6, spots: 0.6}
relight:
  relight: {additions: *polish_additions}
