"""Where studies are kept. Internal.

The job row is the truth: `creation` writes it, `studies` reads it, `queue` leases it to one
worker at a time, and `mirror` copies it into Optuna's tables for the dashboard.
"""
