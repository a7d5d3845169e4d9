"""Infrastructure that every other package uses: errors, files, stored formats, configs and distributed state."""
