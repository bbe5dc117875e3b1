"""The three standard benchmarks, found or fetched in the forms that people have them."""
