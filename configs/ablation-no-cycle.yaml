# Eq. 5 is off.
extends: ablation-full
albedo:
  distil: {losses: {cycle: 0}}
relight:
  relight: {losses: {cycle: 0}}
