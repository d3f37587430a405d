"""The streamer: an HCA with no processor, which takes frames from a stream to a server's memory."""
