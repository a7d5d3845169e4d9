# The estimator is trained only on the teacher's day labels, never on a relit frame.
extends: ablation-full
albedo:
  distil:
    parts: [sun, unet, controlnet, decoder]
    losses: {albedo: 0}
    additions: {invariance: 0}
