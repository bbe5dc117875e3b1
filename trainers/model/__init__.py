"""A saved model: its file, predicting, learning and export."""
