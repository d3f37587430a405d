"""The switch as a whole: cases that run on the model and the RTL, and their scoreboard."""
