"""Link layers: framing, lanes and their buffers."""
