# Lights for the bundled scene. In its world frame x is forward, y is left and z is up, in meters.
lights:
  - {type: spot, position: [12, 3, 5.5], direction: [0, 0, -1], angle: 130, power: 700, color: "#ffd9a8"}
  - {type: spot, position: [24, 2.4, 0.7], direction: [-1, 0, -0.1], angle: 50, power: 150, color: "#e6eeff"}
  - {type: spot, position: [24, 3.8, 0.7], direction: [-1, 0, -0.1], angle: 50, power: 150, color: "#e6eeff"}
