"""The reference HCA: untimed, plain Python, written to be read beside the standard."""
