"""What every layer of a job uses: its random streams, its signs of life and its result."""
