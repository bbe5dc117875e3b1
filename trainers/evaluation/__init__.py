"""How a trained model is scored, and what it costs to run."""
