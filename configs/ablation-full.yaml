# The compact recipe at the ablations' budget, which ends before its refine and polish phases begin.
extends: compact
albedo:
  warm-start: {steps: 300}
  distil: {steps: 900, average: 100, decay: 0.5}
  refine: false
  polish: false
relight:
  relight:
    steps: 150
    flips: 0.5
    average: 100
    learning_rate: 1.5e-4
    critic_learning_rate: 3.0e-4
    additions: {sky: 0, critic: 0.25, structure: 1.2}
