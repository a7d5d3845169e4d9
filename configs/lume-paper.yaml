# Lume-Palette at the paper's sizes: five LoRAs on Flux.2 Klein 9B. See docs/lume-palette.md.
# The batches are 8 and 32 on one GPU. Divide `accumulate` by the number of GPUs.
precision: bf16
checkpointing: true
workers: 4
model:
  architecture: flux
  base: ???  # the authors use black-forest-labs/FLUX.2-klein-base-9B
  size: [768, 512]
palette:
  rank: 32
  batch_size: 1
  accumulate: 8
  learning_rate: 1.0e-4
  steps: 2955  # one epoch for each direction: 985 scenes × 24 sources / 8
casting:
  rank: 128
  batch_size: 1
  accumulate: 32
  learning_rate: 1.0e-4
  steps: 3000  # an estimate: the paper trains one epoch of 480 scenes, and does not give its sample count
