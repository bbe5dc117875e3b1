"""What may be tried: settings with their defaults and ranges. Internal."""
