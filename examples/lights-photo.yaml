# For examples/street.jpg with --horizon 366: one street lamp at the pixel of its head, and one above a pixel of the road.
sun: -12
lights:
  - {type: street_lamp, view: street, head: [894, 22], height: 7}
  - {type: street_lamp, view: street, pixel: [330, 500]}
