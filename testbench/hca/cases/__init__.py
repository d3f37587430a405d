"""Directed cases. Each is written once, and runs on the model, on the native harness and under cocotb."""
