# A street lamp ahead and a headlight behind, in the vehicle's frame of a nuScenes sample.
lights:
  - {type: spot, position: [10, -4, 6], direction: [0, 0, -1], power: 900, angle: 110, color: "#ffd9a8"}
  - {type: spot, position: [-16, -1, 0.7], direction: [1, 0.2, -0.1], power: 300, angle: 50}
