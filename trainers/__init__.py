"""How one model is trained and scored. Internal."""
