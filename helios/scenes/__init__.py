"""Posed views with coarse geometry, lights in 3D, and the lighting maps that Mitsuba renders from them.

Lengths are meters. Cameras follow OpenCV: x is right, y is down, z is forward, and pixel centers are integers.
"""
