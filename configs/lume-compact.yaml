# The bundled lume-compact: both stages of Lume-Palette from scratch, on a CPU. See docs/lume-palette.md.
save_every: 250
model: {architecture: compact, size: [96, 64], width: 16}
palette: {steps: 2000, batch_size: 8, learning_rate: 2.5e-3, decay: 0.6, average: 50}
casting: {steps: 2000, batch_size: 2, learning_rate: 2.5e-3, decay: 0.6, average: 50}
