"""Workers, their pool, the child process that trains, and the launchers that place workers."""
