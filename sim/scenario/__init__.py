"""Scenarios. The modules here read and check one, for any engine; `running` runs it on a testbed."""
