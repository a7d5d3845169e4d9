"""The manifest that training reads, and the importers that write it."""
