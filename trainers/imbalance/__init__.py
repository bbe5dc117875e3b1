"""The three parts of a joint recipe: a resampler, an objective and a step. One technique a file."""
