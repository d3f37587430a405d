Scoreboard = None
