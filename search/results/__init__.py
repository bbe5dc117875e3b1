"""What stored jobs show: the history, the selection, the statistics and the comparison."""
