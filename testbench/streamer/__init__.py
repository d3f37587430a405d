"""The streamer, from frames in to a server's memory."""
