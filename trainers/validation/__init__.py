"""Which images fit and which score: metrics, the tuner and calibration."""
