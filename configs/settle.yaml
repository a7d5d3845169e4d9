# Fine-tunes a finished `finish` run (`--init RUN`) into `compact-0.2.0`. It trades realism for content preservation.
extends: finish
albedo:
  distil: false
  refine: false
  polish:
    steps: 600
    learning_rate: 1.5e-4
    critic_learning_rate: 3.0e-4
    average: 60
    additions: &polish_additions
      {blaze: 100, spots: 0.4, structure: 1.6, features: 2.6, layout: 14, objects: 2, critic: 0.1, observer: 0.17}
relight:
  relight: {additions: *polish_additions}
