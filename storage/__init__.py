"""Where studies are kept. Internal.

The job row is the truth: `creation` writes it, `studies` and `activity` read it, `queue` leases it
to one worker at a time, `control` cancels, retries and deletes it, and `mirror` copies it into
Optuna's tables for the dashboard.
"""
