"""The test plan: each protocol rule, and the tests that check it."""
