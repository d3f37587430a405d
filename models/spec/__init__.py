"""The tables that the RTL, the golden model and the driver share. No protocol logic lives here."""
