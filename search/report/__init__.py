"""`search report`: `evidence` gathers, `answer`, `tables` and the figures say, `pages` writes."""
