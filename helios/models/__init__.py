"""Network components and checkpoint files that any method can use.

Tensors are (B, C, H, W). An *image* or an *albedo* is sRGB in 0..1. A *normalized image* is the networks' input
range, `BLACK`..`WHITE` (see `ops.normalize_image`). Altitudes are degrees above the horizon.
"""
