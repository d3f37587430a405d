"""The switch: a core that knows no protocol, and the personality around it."""
