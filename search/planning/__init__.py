"""Which jobs a search or a benchmark has, stage by stage, and what they cost."""
