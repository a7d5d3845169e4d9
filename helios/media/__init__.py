"""Images, video and optical flow, and conversion to and from tensors."""
