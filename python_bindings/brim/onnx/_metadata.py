"""What the exporter notes in a model for the importer."""

# The names of the initializers that are buffers, one on each line.
BUFFERS_KEY = "brim.buffers"
