"""Tables, packet formats and the golden model: everything that is neither RTL nor simulator."""
