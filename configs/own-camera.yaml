# Adapts the bundled model to another camera, `--init bundled`, from its day frames and their relit night versions.
extends: compact-paired
observer: null
albedo:
  start: false
  balance: false
  refine: false
  blend: false
  twilight: false
  realism: false
  anneal: false
  exact: false
  anchor: false
  decay: false
  polish:
    steps: 100
    accumulate: 1
    parts: [sun, unet, controlnet, decoder]  # without boxes, the estimator would forget vehicles and traffic lights
    learning_rate: 1.0e-4
    average: 30
    losses: &without_boxes_or_vit {boxes: 0, paint: 0, observer: 0, layout: 0, objects: 0, critic: 0.25}
relight:
  relight: {losses: *without_boxes_or_vit}
