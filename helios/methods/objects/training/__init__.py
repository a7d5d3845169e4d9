"""Training of the object network and of the bundled detector."""
