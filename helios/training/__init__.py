"""A trainer, an optimizer and run directories that know no method."""
